//go:build linux

package receipt_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

func nodeWith(t *testing.T, text string) rootfs.Root {
	t.Helper()
	root := rootfs.Root(t.TempDir())
	if _, err := root.WriteFile(receipt.File, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return root
}

// The fixture is never edited: nodes have receipts like it for as long as they live.
func TestVersion1OpensWhole(t *testing.T) {
	fixture, err := os.ReadFile("testdata/receipt-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	root := nodeWith(t, string(fixture))
	r, err := receipt.Load(root)
	if err != nil {
		t.Fatal(err)
	}
	if changed, err := r.Save(root); changed || err != nil {
		saved, _ := root.ReadFile(receipt.File)
		t.Errorf("saving it again lost or changed something (%v):\n%s", err, saved)
	}
	guarded := r.Guarded()
	if len(r.Images) != 3 || len(guarded) != 2 || !guarded[0].Pause || len(guarded[0].Blobs()) != 4 || len(guarded[1].OurPins()) != 1 {
		t.Errorf("got %+v", guarded)
	}
	kept, err := receipt.OpenKept(root)
	id := guarded[0].ID()
	if got, want := kept.Path(id), string(root)+"/var/lib/prebake/blobs/sha256/"+id.Encoded(); err != nil || got != want {
		t.Errorf("a kept blob is at %s, %v", got, err)
	}
}

func TestBadReceipts(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 2, "images": 7}`: "format version 2",
		``:                            "is damaged",
		`{}`:                          "no version",
		`{"version": 1, "images": [{"source": "a"}]}`:                                         "a has no name",
		`{"version": 1, "images": [{"names": ["a"], "manifest": {"digest": "sha256:../x"}}]}`: "is damaged",
	} {
		if _, err := receipt.Load(nodeWith(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestRepairsShareTheLockAndAnInstallDoesNot(t *testing.T) {
	root := rootfs.Root(t.TempDir())
	try := func(exclusive bool, want error) *receipt.Lock {
		t.Helper()
		lock, err := receipt.Acquire(t.Context(), root, exclusive, nil)
		if !errors.Is(err, want) {
			t.Fatalf("exclusive %v: got %v, want %v", exclusive, err, want)
		}
		return lock
	}
	first, second := try(false, nil), try(false, nil)
	try(true, receipt.ErrBusy)
	first.Release()
	second.Release()

	install := try(true, nil)
	try(false, receipt.ErrBusy)
	next, err := receipt.Acquire(t.Context(), root, true, install.Release)
	if err != nil {
		t.Fatal(err)
	}
	try(true, receipt.ErrBusy) // though the first holder removed the file
	next.Release()
	if root.Exists(receipt.Dir) {
		t.Error("a node with no receipt keeps our folder")
	}
}
