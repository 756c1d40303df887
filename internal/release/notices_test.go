package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestNoticesAreThoseOfTheCompiledPackages(t *testing.T) {
	top := t.TempDir()
	tree := fstest.MapFS{}
	for _, name := range []string{"a/LICENSE.md", "a/NOTICE", "a/license.go", "a/copied/COPYING", "a/copied/deep/x.go", "a/unused/LICENSE", "b/x.go"} {
		tree[name] = &fstest.MapFile{Data: []byte("text of " + name + "\n")}
	}
	if err := os.CopyFS(top, tree); err != nil {
		t.Fatal(err)
	}
	in := func(module, dir string) compiledPackage {
		pkg := compiledPackage{Dir: filepath.Join(top, module, dir)}
		pkg.Module.Path = "example.com/" + module
		pkg.Module.Version = "v1.0.0"
		pkg.Module.Dir = filepath.Join(top, module)
		return pkg
	}

	got, err := noticesOf([]compiledPackage{in("a", "copied/deep"), in("a", "")})
	want := noticesHead
	for _, name := range []string{"LICENSE.md", "NOTICE", "copied/COPYING"} {
		want += "\n======== example.com/a@v1.0.0: " + name + "\n\ntext of a/" + name + "\n"
	}
	if err != nil || string(got) != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, got, want)
	}

	_, err = noticesOf([]compiledPackage{in("a", ""), in("b", "")})
	if err == nil || !strings.Contains(err.Error(), "example.com/b@v1.0.0 has no licence") {
		t.Errorf("for a module with no licence: %v", err)
	}
}
