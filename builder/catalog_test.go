package builder

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

const fixtureReceipt = "internal/node/receipt/testdata/receipt-v1.json"

func TestCatalogsGoByContent(t *testing.T) {
	r := newFetchRig(t)
	info := r.fetch()
	compressed := filepath.Join(t.TempDir(), "images.tar.zst")
	_, err := Fetch(t.Context(), compressed, r.opts)
	r.check(err)
	locked, err := Lock(t.Context(), r.opts)
	r.check(err)
	lock := filepath.Join(t.TempDir(), "misnamed.tar")
	r.check(locked.Lock.Save(lock))

	for file, want := range map[string]string{r.out: "bundle", compressed: "bundle", lock: "lock"} {
		c, err := ReadCatalog(t.Context(), file)
		r.check(err)
		if c.Kind != want || len(c.Images) != 1 || c.Images[0].Digest != info.Images[0].Digest {
			t.Errorf("%s: got %+v", file, c)
		}
	}
	c, err := ReadCatalog(t.Context(), fixtureReceipt)
	r.check(err)
	if c.Kind != "receipt" || len(c.Images[0].Names) == 0 {
		t.Errorf("got %+v", c)
	}
}

func TestFilesThatAreNoCatalog(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if _, err := ReadCatalog(t.Context(), file); !errors.Is(err, failure.NotFound) {
		t.Errorf("got %v", err)
	}
	for content, want := range map[string]string{
		"":                            "empty",
		"version: 1\nimages: [a:1]":   "cannot be read as a lock",
		"version: 2":                  "upgrade prebake",
		`{"version": 1, "flavor": "a`: "damaged",
		"\x1f\x8b\x08":                "opening",
	} {
		if err := os.WriteFile(file, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadCatalog(t.Context(), file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

// A "lock" from a pull request must never reach the kernel's file system code.
func TestOnlyInventoryMountsADiskImage(t *testing.T) {
	r := newFetchRig(t)
	partitioned := make([]byte, 1024)
	partitioned[450], partitioned[510], partitioned[511] = 0xee, 0x55, 0xaa
	for _, content := range []string{"XFSB\x00" + strings.Repeat("\x00", 1024), string(partitioned)} {
		r.writeHome("prebake.lock", content)
		file := filepath.Join(r.home, "prebake.lock")
		r.opts.Since = file
		_, sinceErr := Fetch(t.Context(), r.out, r.opts)
		_, diffErr := Diff(t.Context(), fixtureReceipt, file)
		_, coverageErr := Coverage(t.Context(), CoverageOptions{Against: file})
		_, readErr := ReadCatalog(t.Context(), file)
		for _, err := range []error{sinceErr, diffErr, coverageErr, readErr} {
			if err == nil || !strings.Contains(err.Error(), "never mounts: name the bundle") {
				t.Errorf("got %v", err)
			}
		}
	}
}
