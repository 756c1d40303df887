package builder

import (
	"bytes"
	"errors"
	"os"
	"testing"
)

func TestFetchToWritesTheFilesBytes(t *testing.T) {
	r := newFetchRig(t)
	r.addLarge()
	var stream bytes.Buffer
	r.check(FetchTo(t.Context(), &stream, r.opts))
	r.fetch()
	file, err := os.ReadFile(r.out)
	r.check(err)
	if !bytes.Equal(stream.Bytes(), file) {
		t.Error("the stream and the file differ")
	}
}

func TestAFailedFetchToLeavesNoWholeBundle(t *testing.T) {
	r := newFetchRig(t)
	r.fault(r.addLarge(), forEver, answerWrong)
	var stream bytes.Buffer
	r.wantError(FetchTo(t.Context(), &stream, r.opts), "is corrupt")
	r.check(os.WriteFile(r.out, stream.Bytes(), 0o644))
	if _, err := Inspect(t.Context(), r.out, InspectOptions{}); !errors.Is(err, ErrDamagedBundle) {
		t.Errorf("inspecting what was written gave %v", err)
	}
}
