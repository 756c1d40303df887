package builder

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testarchive"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// useTemporaryFolder returns an empty folder that stands for the system's.
func (r *fetchRig) useTemporaryFolder() string {
	dir := r.TempDir()
	r.Setenv("TMPDIR", dir)
	r.Setenv("TMP", dir)
	return dir
}

func bytesIn(dir string) int64 {
	var total int64
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			total += info.Size()
		}
		return nil
	})
	return total
}

func TestWithNoCacheTheBundleIsTheSame(t *testing.T) {
	r := newFetchRig(t)
	temporary := r.useTemporaryFolder()
	r.release()
	base := r.fetchAs("base.tar", "")
	// Sizes on and beside the edge of a tar's block, with a file's layers between those that are downloaded.
	r.release(testregistry.Layer("a", 0), testregistry.Layer("b", 511), testregistry.Layer("c", 512), testregistry.Layer("d", 3*rigPart+1))
	between := savedApp
	between.Names = []string{r.reg.Host + "/between:1"}
	r.writeHome("saved.tar", string(testarchive.Crane(t, between).Pack(testarchive.Packing{})))
	r.add(filepath.Join(r.home, "saved.tar"))
	r.addLarge()

	for _, c := range []struct{ name, since string }{{"plain.tar", ""}, {"packed.tar.zst", ""}, {"delta.tar", base.File}} {
		r.opts.NoCache = false
		want := r.fetchAs(c.name, c.since).SHA256
		r.opts.NoCache = true
		if got := r.fetchAs(c.name, c.since).SHA256; got != want {
			t.Errorf("%s has the checksum %s, not %s", c.name, got, want)
		}
		for _, dir := range []string{temporary, r.opts.CacheDir} {
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("%s left %v", c.name, left)
			}
		}
	}
}

func TestWithNoCacheALayerGoesNowhereButIntoTheBundle(t *testing.T) {
	r := newFetchRig(t)
	temporary := r.useTemporaryFolder()
	r.addLarge()
	r.opts.NoCache = true
	most := int64(-1)
	r.opts.Progress = func(Progress) { most = max(most, bytesIn(temporary)) }
	r.fetch()
	if most < 0 || most >= rigPart {
		t.Errorf("the temporary folder held up to %d bytes", most)
	}
}
