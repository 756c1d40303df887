//go:build linux

package store

import (
	"archive/tar"
	"strings"
	"testing"
)

func TestSelfContained(t *testing.T) {
	for names, want := range map[string]bool{
		"./ ./a/ ./a/b/ ./a/b/file top a/.wh.x": true,
		"a/file":                                false,
		"a/ a/b/file":                           false,
		"a@ a/file":                             false,
		"a/ a/b/ a@ a/b/file":                   false,
	} {
		filter, got := selfContained(), true
		for _, h := range headers(names) {
			if _, err := filter(h); err != nil {
				got = false
			}
		}
		if got != want {
			t.Errorf("%s: got %v", names, got)
		}
	}
}

// headers reads "dir/", "link@" and "file".
func headers(names string) (list []*tar.Header) {
	for name := range strings.FieldsSeq(names) {
		h := &tar.Header{Name: strings.TrimSuffix(name, "@"), Typeflag: tar.TypeReg}
		if strings.HasSuffix(name, "/") {
			h.Typeflag = tar.TypeDir
		} else if strings.HasSuffix(name, "@") {
			h.Typeflag, h.Linkname = tar.TypeSymlink, "elsewhere"
		}
		list = append(list, h)
	}
	return list
}
