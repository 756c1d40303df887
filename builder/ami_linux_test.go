package builder

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAnotherGuardProgramMakesAnotherAMI(t *testing.T) {
	var opts AMIOptions
	opts.GuardBinary = filepath.Join(t.TempDir(), "prebake")
	fingerprints := map[string]bool{}
	for _, content := range []string{"first", "patched", "first"} {
		if err := os.WriteFile(opts.GuardBinary, []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
		fingerprints[opts.fingerprint()] = true
	}
	if len(fingerprints) != 2 {
		t.Errorf("two programs gave the fingerprints %v", fingerprints)
	}
}
