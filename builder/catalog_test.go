package builder

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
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

	for file, want := range map[string]catalogKind{r.out: bundleCatalog, compressed: bundleCatalog, lock: lockCatalog} {
		c, err := readCatalog(t.Context(), file)
		r.check(err)
		if c.kind != want || len(c.images) != 1 || c.images[0].digest.String() != info.Images[0].Digest {
			t.Errorf("%s: got %+v", file, c)
		}
	}
	c, err := readCatalog(t.Context(), fixtureReceipt)
	r.check(err)
	if c.kind != receiptCatalog || len(c.images[0].layers()) == 0 {
		t.Errorf("got %+v", c)
	}
}

func TestFilesThatAreNoCatalog(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if _, err := readCatalog(t.Context(), file); !errors.Is(err, failure.NotFound) {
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
		if _, err := readCatalog(t.Context(), file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}
