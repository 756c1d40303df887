package memcap

import (
	"bytes"
	"os"
	"strings"
	"testing"
)

func TestTheCapHolds(t *testing.T) {
	if os.Getenv(testVariable) != "" || hasRaceDetector() {
		Run(t, 128<<20, func(t *testing.T) {
			var kept [][]byte
			for range 256 {
				kept = append(kept, bytes.Repeat([]byte{1}, 1<<20))
			}
			t.Log(len(kept))
		})
		return
	}
	if out, passed := runChild(t); passed || !strings.Contains(out, "memory") {
		t.Errorf("256 MiB were taken under a cap of 128:\n%.1000s", out)
	}
}
