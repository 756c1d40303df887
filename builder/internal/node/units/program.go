//go:build linux

package units

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/guardzip"
)

// Program is a prebake program on its way to a node.
type Program struct {
	Root rootfs.Root
	// Source is this process's path to the program, and Place is the node's path for it.
	Source, Place string
	// Previous is the node's receipt, or nil.
	Previous *receipt.Receipt
}

// ErrOthersProgram means that a file that is not prebake is in the place for the guard's program.
var ErrOthersProgram = errors.New("is not a prebake program, and would be replaced")

const placeRemedy = "name another place with --guard-path, such as /opt/bin/prebake, or pass --no-guard"

// FindProgram returns a prebake program for a caller that named none: the node's own, or else this machine's.
func FindProgram(root rootfs.Root, place string) (string, error) {
	if path, err := root.Path(place); err == nil && isPrebake(path) {
		return path, nil
	}
	if program := rootfs.Host.LookPath("prebake"); program != "" {
		return program, nil
	}
	return "", errors.New("the guard needs the prebake program, and there is none on PATH: set GuardBinary or NoGuard")
}

// File returns the program as a file of the node. It refuses a place where the program could not be written or run.
func (p Program) File() (state.File, error) {
	if !rootfs.Host.IsProgram(p.Source) {
		return state.File{}, fmt.Errorf("the guard's program %q is not an executable file: set GuardBinary to a prebake program for Linux", p.Source)
	}
	file := state.File{Path: p.Place, Mode: 0o755, Content: copyOf(p.Source)}
	return file, p.checkPlace(file)
}

// Files returns the programs and units of a guard, and the program that the units run. That is the small program that
// prebake carries, unless it carries none or the node cannot be given it.
func (p Program) Files() (files []state.File, runner string, err error) {
	if err := checkUnits(p.Root); err != nil {
		return nil, "", err
	}
	whole, err := p.File()
	if err != nil {
		return nil, "", err
	}
	files = []state.File{whole}
	carried, err := guardzip.Find(p.Source)
	if err != nil {
		return nil, "", fmt.Errorf("reading the guard's program %q: %w", p.Source, err)
	}
	if carried != nil {
		small := state.File{Path: SmallProgram(p.Place), Mode: 0o755, Content: carried}
		err := p.checkPlace(small)
		if errors.Is(err, ErrOthersProgram) {
			return nil, "", err
		}
		if err == nil { // someone may have put prebake on a read-only /usr
			files = append(files, small)
		}
	}
	for i := range files {
		files[i].IsProgram = true
	}
	last := &files[len(files)-1]
	last.RestartsGuard = true
	return append(files, unitFiles(last.Path)...), last.Path, nil
}

func (p Program) checkPlace(file state.File) error {
	path, err := p.Root.Path(file.Path)
	if err != nil {
		return err
	}
	var fs unix.Statfs_t
	if unix.Statfs(rootfs.NearestExisting(path), &fs) == nil && fs.Flags&unix.ST_NOEXEC != 0 {
		return fmt.Errorf("the guard's program could not run at %s, which is mounted noexec: %s", file.Path, placeRemedy)
	}
	if err := p.Root.CheckWritable(file.Path); err != nil && !file.Content.IsAt(path) {
		return fmt.Errorf("%w: %s", err, placeRemedy)
	}
	isOurs := p.Previous != nil && slices.Contains(p.Previous.Created, file.Path)
	if p.Root.Exists(file.Path) && !isOurs && !isPrebake(path) && !file.Content.IsAt(path) {
		return fmt.Errorf("%s %w: %s", file.Path, ErrOthersProgram, placeRemedy)
	}
	return nil
}

// isPrebake reports whether a file was built from one of prebake's own main packages. It does not run the file.
func isPrebake(path string) bool {
	info, err := buildinfo.ReadFile(path)
	module, _, _ := strings.Cut(reflect.TypeFor[Program]().PkgPath(), "/builder/")
	return err == nil && strings.HasPrefix(info.Path, module+"/")
}

// copyOf is the content of the file at this path.
type copyOf string

func (source copyOf) IsAt(path string) bool {
	want, wantErr := os.Stat(string(source))
	have, haveErr := os.Stat(path)
	if wantErr != nil || haveErr != nil || want.Size() != have.Size() {
		return false
	}
	if os.SameFile(want, have) {
		return true
	}
	wantSum, haveSum := sha256.New(), sha256.New()
	return source.CopyTo(wantSum) == nil && copyOf(path).CopyTo(haveSum) == nil && bytes.Equal(wantSum.Sum(nil), haveSum.Sum(nil))
}

func (source copyOf) CopyTo(w io.Writer) error {
	f, err := os.Open(string(source))
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}
