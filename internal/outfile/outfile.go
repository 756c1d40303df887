// Package outfile writes the files that a user asks for: whole, or not at all.
package outfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/overwrite"
)

// File is a file that takes its name at [File.Commit]. Until then an earlier file of that name stays as it is.
type File struct {
	path string
	file *os.File
	// partial is nil for a device, a pipe or stdout, which are written directly.
	partial *partial
	// size bytes were written, and flushed of them handed to the disk.
	size, flushed int64
	// reserved are in the order of the file.
	reserved []*Stretch
}

// Create starts a file. It refuses to replace any of the inputs, or anything else that [overwrite.Check] protects.
// The caller must call [File.Discard] in the end.
func Create(path string, inputs ...string) (*File, error) {
	return create(path, inputs, publicMode)
}

// CreatePrivate is like [Create], for a file that only its owner may read. Use it for every file that holds images,
// because they may have come from a private registry. Under sudo, the owner is the user who ran sudo.
func CreatePrivate(path string, inputs ...string) (*File, error) {
	return create(path, inputs, privateMode)
}

// Write replaces the file at path with data, in one step.
func Write(path string, data []byte) error {
	f, err := Create(path)
	if err != nil {
		return err
	}
	defer f.Discard()
	if _, err := f.Write(data); err != nil {
		return err
	}
	return f.Commit()
}

// The modes of a new file, before the umask.
const (
	publicMode  fs.FileMode = 0o666
	privateMode fs.FileMode = 0o600
)

func create(path string, inputs []string, mode fs.FileMode) (*File, error) {
	if err := overwrite.Check(path, inputs); err != nil {
		return nil, writeError(path, err)
	}
	f, err := open(path, mode)
	if err != nil {
		return nil, writeError(path, err)
	}
	return f, nil
}

func open(path string, mode fs.FileMode) (*File, error) {
	old, err := os.Stat(path)
	switch {
	case err != nil:
		return createRegular(path, nil, mode)
	case isStdout(old):
		// Even if it is a regular file: whoever opened that would not see one that took its place.
		return &File{path: path, file: os.Stdout}, nil
	case old.Mode().IsRegular():
		return createRegular(path, old, mode)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	return &File{path: path, file: file}, err
}

func isStdout(info fs.FileInfo) bool {
	stdout, err := os.Stdout.Stat()
	return err == nil && os.SameFile(info, stdout)
}

func createRegular(path string, old fs.FileInfo, mode fs.FileMode) (*File, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		target = path
	}
	p, err := newPartial(target, mode)
	if err != nil {
		return nil, fmt.Errorf("in folder %q: %w", filepath.Dir(target), withoutPath(err))
	}
	if mode == privateMode {
		giveToSudoUser(p.file)
	} else if old != nil {
		_ = p.file.Chmod(old.Mode().Perm()) // some file systems have no modes
	}
	return &File{path: path, file: p.file, partial: p}, nil
}

// giveToSudoUser lets the user who ran "sudo prebake" read the result without sudo.
func giveToSudoUser(file *os.File) {
	user, userErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	group, groupErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	if userErr == nil && groupErr == nil && os.Geteuid() == 0 {
		_ = file.Chown(user, group) // some file systems have no owners
	}
}

func writeError(path string, err error) error {
	return failure.MarkFullDisk(fmt.Errorf("writing %q: %w", path, err))
}

// withoutPath leaves out the name of a partial file, which means nothing to the user.
func withoutPath(err error) error {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		return pathErr.Err
	}
	return err
}

const writebackStep = 8 << 20

// Write implements [io.Writer]. It passes over what falls into a [Stretch].
func (f *File) Write(p []byte) (int, error) {
	done := 0
	for done < len(p) {
		length, reserved := f.ahead(len(p) - done)
		step := f.write
		if reserved {
			step = f.passOver
		}
		n, err := step(p[done : done+length])
		done += n
		if err != nil {
			return done, err
		}
	}
	return done, nil
}

func (f *File) write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	f.size += int64(n)
	if err != nil {
		return n, writeError(f.path, withoutPath(err))
	}
	// A page that is on its way to the disk may block a write, so the last one is left out.
	if end := f.size &^ (writebackStep - 1); end > f.flushed {
		StartWriteback(f.file, f.flushed, end-f.flushed)
		f.flushed = end
	}
	return n, nil
}

// Reset starts the file again, and keeps each [Stretch]. It fails for one that is written directly.
func (f *File) Reset() error {
	if f.partial == nil {
		return writeError(f.path, errors.New("what was written cannot be taken back"))
	}
	f.size = 0
	f.flushed = 0
	if _, err := f.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if len(f.reserved) > 0 {
		return nil
	}
	return f.file.Truncate(0)
}

// Size returns how many bytes were written.
func (f *File) Size() int64 { return f.size }

// Commit syncs the file and gives it its name.
func (f *File) Commit() error {
	var err error
	switch {
	case f.partial != nil:
		err = f.partial.commit()
	case f.file != os.Stdout:
		err = f.file.Close()
	}
	if err != nil {
		return writeError(f.path, withoutPath(err))
	}
	return nil
}

// Discard removes the file, unless it was committed.
func (f *File) Discard() {
	switch {
	case f.partial != nil:
		f.partial.discard()
	case f.file != os.Stdout:
		_ = f.file.Close()
	}
}
