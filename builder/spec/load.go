package spec

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Input is every way of saying what to bake, as flags or Packer settings give it.
// Beside File, a pause setting or a platform replaces the file's, images add to the file's,
// and what is set for a registry replaces that setting of the file.
type Input struct {
	// File is a spec file. Paths in it start at its folder.
	File       string
	PauseImage string
	PauseName  string
	AdoptPause bool
	Images     []Image
	// ImagesFrom are files that list images, one a line. "-" is Stdin.
	ImagesFrom []string
	Stdin      io.Reader
	Platforms  []string
	Registries []Registry
	// LockFile must exist, if set. The default is the prebake.lock beside File, if there is one.
	LockFile string
	// IgnoreLock reads no lock file.
	IgnoreLock bool
	// Discover looks in the working folder: for prebake.yaml if nothing else names an image,
	// and for prebake.lock if there is no File.
	Discover bool
}

// Load merges in and returns it as [Spec.Normalize] does. The error lists every mistake, one a line,
// with its file and line; like that of errors.Join, it has an Unwrap() []error method.
func Load(in Input) (Spec, error) {
	var d draft
	if in.Discover && in.File == "" && in.PauseImage == "" && len(in.Images)+len(in.ImagesFrom) == 0 && exists(DefaultFile) {
		in.File = DefaultFile
	}
	if in.File != "" {
		d.readSpec(in.File, in.Stdin)
	}
	d.overridePause(in)
	d.add(in.Platforms, in.Images, in.Registries)
	for _, name := range in.ImagesFrom {
		d.readList(name, in.Stdin)
	}

	d.lockFile = in.LockFile
	if d.lockFile == "" && (in.File != "" || in.Discover) {
		d.lockFile = filepath.Join(filepath.Dir(in.File), DefaultLockFile)
	}
	if !in.IgnoreLock && (in.LockFile != "" || d.lockFile != "" && exists(d.lockFile)) {
		d.lock = d.readLock(d.lockFile)
	}
	return d.finish()
}

func (d *draft) overridePause(in Input) {
	if in.AdoptPause {
		d.pause = Pause{Name: d.pause.Name, Adopt: true}
	}
	if in.PauseImage != "" {
		d.pause.Source, d.pause.Adopt, d.pauseAt.source = in.PauseImage, in.AdoptPause, place{}
	}
	if in.PauseName != "" {
		d.pause.Name, d.pauseNameAt = in.PauseName, place{}
	}
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return !errors.Is(err, fs.ErrNotExist)
}
