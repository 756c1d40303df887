package spec

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// Input is every way of saying what to bake, as flags or Packer settings give it.
// Beside File, a pause setting or a platform replaces the file's, images add to the file's,
// and what is set for a registry replaces that setting of the file.
type Input struct {
	// File is a spec file. Paths in it start at its folder.
	File string
	// Files are more spec files, after File. They add up as if one included the others.
	Files      []string
	PauseImage string
	PauseName  string
	AdoptPause bool
	Images     []Image
	// ImagesFrom are files that list images, one a line. "-" is Stdin.
	ImagesFrom []string
	// Manifests are Kubernetes manifests, as [FindImages] takes them, whose pod templates name images.
	Manifests []string
	// ManifestsAll are like Manifests, but each [Mention] counts too.
	ManifestsAll []string
	Stdin        io.Reader
	Platforms    []string
	Registries   []Registry
	// TrustFile and CosignKeys are as for [LoadTrust]. Either replaces the rules of the spec files.
	TrustFile  string
	CosignKeys []string
	// LockFile must exist, if set. The default is the prebake.lock beside the last spec file, if there is one.
	LockFile string
	// IgnoreLock reads no lock file.
	IgnoreLock bool
	// RequireLock makes it a mistake that there is no lock file.
	RequireLock bool
	// Discover looks in the working folder: for prebake.yaml if nothing else names an image,
	// and for prebake.lock if there is no spec file.
	Discover bool
	// Logger gets warnings, as of what is left out of manifests. It may be nil.
	Logger *slog.Logger
}

// Load merges in and returns it as [Spec.Normalize] does. The error lists every mistake, one a line,
// with its file and line; like that of errors.Join, it has an Unwrap() []error method.
func Load(in Input) (Spec, error) {
	r := reader{draft: new(draft), problems: new(input.Problems), stdin: in.Stdin, logger: in.Logger}
	files := in.specFiles()
	for _, name := range input.Texts(files...) {
		r.readSpec(name, nil)
	}
	r.readManifests()
	r.warnOfNarrowing()
	r.draft.pause = r.draft.pause.overridden(in)
	r.draft.add(in.Platforms, in.Images, in.Registries)
	r.overrideTrust(in.TrustFile, in.CosignKeys)
	for _, name := range input.Texts(in.ImagesFrom...) {
		r.readList(name)
	}
	r.addManifests("", input.Texts(in.Manifests...), input.Texts(in.ManifestsAll...))
	r.readManifests()
	r.draft.sharesLock = in.namesSingleImages()
	r.draft.lockFile = in.lockFile(files)
	if in.readsLock(r.draft.lockFile) {
		r.draft.lock = r.readLock(r.draft.lockFile)
	} else if in.RequireLock {
		r.problems.Add(input.Place{File: r.draft.lockFile}, errNoLock)
	} else if !in.IgnoreLock {
		r.warnOfUnusedLock()
	}
	return check(*r.draft, r.problems)
}

// warnOfUnusedLock is for a spec with no lock, in case one of its bases has one.
func (r *reader) warnOfUnusedLock() {
	i := slices.IndexFunc(r.specs, func(file specFile) bool { return exists(lockBeside(file.name)) })
	if i >= 0 && r.logger != nil {
		r.logger.Warn(fmt.Sprintf("no lock is used, as there is no %q, and %q serves only its own spec: run `prebake lock` with the same spec files",
			r.draft.lockFile, lockBeside(r.specs[i].name)))
	}
}

func lockBeside(specFile string) string {
	return filepath.Join(filepath.Dir(specFile), DefaultLockFile)
}

var errNoLock = failure.NotFound.Mark(errors.New("a lock is required, and there is none: run `prebake lock`, and keep its file beside the spec"))

func (in Input) specFiles() []string {
	files := in.Files
	if in.File != "" {
		files = append([]string{in.File}, files...)
	}
	namesImages := len(files) > 0 || in.PauseImage != "" || len(in.Images) > 0 || in.namesLists()
	if in.Discover && !namesImages && exists(DefaultFile) {
		return []string{DefaultFile}
	}
	return files
}

func (in Input) namesLists() bool {
	return len(in.ImagesFrom) > 0 || len(in.Manifests) > 0 || len(in.ManifestsAll) > 0
}

// namesSingleImages reports whether in is a command line such as `fetch IMAGE`, which speaks for no whole spec.
func (in Input) namesSingleImages() bool {
	return in.Discover && len(in.Images) > 0 && len(in.specFiles()) == 0 && !in.namesLists()
}

// lockFile returns where the lock is or would be, or "" if there is no place for one.
func (in Input) lockFile(specFiles []string) string {
	switch {
	case in.LockFile != "":
		return in.LockFile
	case len(specFiles) > 0:
		// The earlier files are a base, which has a lock of its own.
		return lockBeside(specFiles[len(specFiles)-1])
	case in.Discover:
		return DefaultLockFile
	}
	return ""
}

func (in Input) readsLock(lockFile string) bool {
	if in.IgnoreLock || lockFile == "" {
		return false
	}
	return in.LockFile != "" || exists(lockFile)
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return !errors.Is(err, fs.ErrNotExist)
}
