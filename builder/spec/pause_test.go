package spec_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

func TestNamingTheDefaultPauseImageChoosesIt(t *testing.T) {
	for named, chosen := range map[string]bool{"": false, spec.DefaultPauseImage: true, "example.com/pause:1": true} {
		loaded, err := spec.Load(spec.Input{PauseImage: named})
		if err != nil {
			t.Fatal(err)
		}
		normal, err := loaded.Normalize()
		if err != nil {
			t.Fatal(err)
		}
		text, err := normal.Marshal()
		file := filepath.Join(t.TempDir(), "spec.yaml")
		if err := errors.Join(err, os.WriteFile(file, text, 0o644)); err != nil {
			t.Fatal(err)
		}
		reread, err := spec.Load(spec.Input{File: file})
		if err != nil || loaded.Pause.IsChosen() != chosen || reread.Pause.IsChosen() != chosen {
			t.Errorf("%q is loaded as %+v, and read again as %+v: %v", named, loaded.Pause, reread.Pause, err)
		}
	}
}
