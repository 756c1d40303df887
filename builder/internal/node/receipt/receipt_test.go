//go:build linux

package receipt_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

func nodeWith(t *testing.T, text string) rootfs.Root {
	t.Helper()
	root := rootfs.Root(t.TempDir())
	if _, err := root.WriteFile(receipt.File, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return root
}

// openWhole returns a fixture, which is never edited: nodes have receipts like it for as long as they live.
func openWhole(t *testing.T, file string) (*receipt.Receipt, rootfs.Root) {
	t.Helper()
	fixture, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	root := nodeWith(t, string(fixture))
	r, err := receipt.Load(root)
	if err != nil {
		t.Fatal(err)
	}
	if saved, err := r.Encode(); string(saved) != string(fixture) || err != nil {
		t.Errorf("saving it again lost or changed something (%v):\n%s", err, saved)
	}
	return r, root
}

func TestVersion2OpensWhole(t *testing.T) {
	r, _ := openWhole(t, "testdata/receipt-v2.json")
	if groups := strings.Join(r.Groups(), " "); groups != "default web" || len(r.Images) != 4 || len(r.Merged()) != 3 {
		t.Fatalf("got the groups %s of %+v", groups, r.Images)
	}
	if web := r.Images[3]; !web.ReadAhead || len(web.Signers) != 1 || r.Program != "/opt/bin/prebake" {
		t.Errorf("got %+v, and the program %s", web, r.Program)
	}
}

func TestVersion1OpensWhole(t *testing.T) {
	r, root := openWhole(t, "testdata/receipt-v1.json")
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
		`{"version": 3, "images": 7}`:              "format version 3",
		`{"version": 2, "requires": ["teleport"]}`: "teleport",
		``:   "is damaged",
		`{}`: "no version",
		`{"version": 1, "images": [{"source": "a"}]}`:                                         "a has no name",
		`{"version": 1, "images": [{"names": ["a"], "manifest": {"digest": "sha256:../x"}}]}`: "is damaged",
	} {
		if _, err := receipt.Load(nodeWith(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestRepairsShareTheLockAndWaitOnlyForACommit(t *testing.T) {
	root := rootfs.Root(t.TempDir())
	repair := func(want error) *receipt.Lock {
		t.Helper()
		lock, err := receipt.LockForRepair(t.Context(), root, nil)
		if !errors.Is(err, want) {
			t.Fatalf("a repair: got %v, want %v", err, want)
		}
		return lock
	}
	run, err := receipt.LockRun(t.Context(), root, nil)
	if err != nil {
		t.Fatal(err)
	}
	first, second := repair(nil), repair(nil)
	if _, err := run.LockForCommit(t.Context(), nil); !errors.Is(err, receipt.ErrBusy) {
		t.Fatalf("a commit beside repairs: %v", err)
	}
	first.Release()
	commit, err := run.LockForCommit(t.Context(), second.Release)
	if err != nil {
		t.Fatal(err)
	}
	repair(receipt.ErrBusy)
	commit.Release()
	run.Release()
	if root.Exists(receipt.Dir) {
		t.Error("a node with no receipt keeps our folder")
	}
}

func TestRunsFollowEachOther(t *testing.T) {
	root := rootfs.Root(t.TempDir())
	first, err := receipt.LockRun(t.Context(), root, nil)
	if err != nil {
		t.Fatal(err)
	}
	second, err := receipt.LockRun(t.Context(), root, first.Release)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Release()
	if _, err := receipt.LockRun(t.Context(), root, nil); !errors.Is(err, receipt.ErrBusy) {
		t.Errorf("the first holder removed the file, and a third got %v", err)
	}
}

func TestTheCopyServesForADamagedReceipt(t *testing.T) {
	fixture, err := os.ReadFile("testdata/receipt-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	for _, damage := range []string{"", "{", string(fixture[:len(fixture)/2])} {
		root := nodeWith(t, damage)
		for name, data := range map[string][]byte{receipt.CopyFile: fixture, receipt.Dir + "/blobs/sha256/x": nil} {
			if _, err := root.WriteFile(name, data, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if r, err := receipt.Load(root); err != nil || len(r.Images) != 3 || receipt.Check(root) == nil {
			t.Fatalf("got %+v, %v", r, err)
		}
		mended, err := receipt.Mend(root)
		saved, _ := root.ReadFile(receipt.File)
		if !mended || err != nil || string(saved) != string(fixture) {
			t.Errorf("mended %v, %v:\n%s", mended, err, saved)
		}
	}
}

func TestAWrongReceiptNeverReplacesTheGoodCopy(t *testing.T) {
	good, root := openWhole(t, "testdata/receipt-v1.json")
	write := func(name string, text []byte) {
		t.Helper()
		if _, err := root.WriteFile(name, text, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for blob := range state.BlobsOf(good.Guarded()) {
		write(receipt.Dir+"/blobs/sha256/"+blob.Encoded(), nil)
	}
	text, _ := root.ReadFile(receipt.File)
	for name, c := range map[string]struct {
		wrong string
		// isFound means that the kept blobs show which file is wrong.
		isFound bool
	}{
		"no images":       {`{"version": 1}`, true},
		"another digest":  {strings.ReplaceAll(string(text), good.Pause().ID().Encoded(), strings.Repeat("0", 64)), true},
		"another setting": {strings.Replace(string(text), good.Flavor, "other", 1), false},
	} {
		for _, files := range [][2]string{{receipt.File, receipt.CopyFile}, {receipt.CopyFile, receipt.File}} {
			write(files[0], []byte(c.wrong))
			write(files[1], text)
			if _, err := receipt.Mend(root); err != nil {
				t.Fatal(err)
			}
			mended, _ := root.ReadFile(files[0])
			sound, _ := root.ReadFile(files[1])
			if !bytes.Equal(sound, text) || bytes.Equal(mended, text) != c.isFound {
				t.Errorf("with %s in %s, that file is now:\n%s\nand the other:\n%s", name, files[0], mended, sound)
			}
		}
	}
}
