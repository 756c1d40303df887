//go:build linux

package guard

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/guardzip"
)

// Program is a prebake program on its way to a node.
type Program struct {
	Root rootfs.Root
	// Source is our own path to it, and Place the node's path for it.
	Source, Place string

	// small is nil unless the node is to get the program that Source carries for the units.
	small *guardzip.Guard
}

// ForUnits returns the program for a node that gets a guard. The units run the small program that it carries,
// unless it has none, or the node could not be given that.
func (p Program) ForUnits() (*Program, error) {
	if err := p.Check(); err != nil {
		return nil, err
	}
	var err error
	p.small, err = guardzip.Find(p.Source)
	if err != nil {
		return nil, fmt.Errorf("reading the guard's program %q: %w", p.Source, err)
	}
	// Someone may have put prebake on a read-only /usr.
	if p.small != nil && p.Root.CheckWritable(SmallProgram(p.Place)) != nil && !p.isSmallInstalled() {
		p.small = nil
	}
	return &p, nil
}

// Places returns the files that the node gets.
func (p Program) Places() []string {
	if p.small == nil {
		return []string{p.Place}
	}
	return []string{p.Place, SmallProgram(p.Place)}
}

// FindProgram returns a prebake program for a caller that named none: the node's own, else this machine's.
func FindProgram(root rootfs.Root, place string) (string, error) {
	if root.Exists(place) {
		return root.Path(place)
	}
	if program := rootfs.Host.LookPath("prebake"); program != "" {
		return program, nil
	}
	return "", errors.New("the guard needs the prebake program, and there is none on PATH: set GuardBinary or NoGuard")
}

// Check returns an error if the program could not be put in its place, or not run there. It changes nothing.
func (p Program) Check() error {
	const remedy = "name another place with --guard-path, such as /opt/bin/prebake, or pass --no-guard"
	if !rootfs.Host.IsProgram(p.Source) {
		return fmt.Errorf("the guard's program %q is not an executable file: set GuardBinary to a prebake program for Linux", p.Source)
	}
	place, err := p.Root.Path(p.Place)
	if err != nil {
		return err
	}
	var fs unix.Statfs_t
	if unix.Statfs(rootfs.NearestExisting(place), &fs) == nil && fs.Flags&unix.ST_NOEXEC != 0 {
		return fmt.Errorf("the guard's program could not run at %s, which is mounted noexec: %s", p.Place, remedy)
	}
	if err := p.Root.CheckWritable(p.Place); err != nil && !p.isInstalled() {
		return fmt.Errorf("%w: %s", err, remedy)
	}
	return nil
}

func (p Program) isInstalled() bool {
	place, err := p.Root.Path(p.Place)
	if err != nil || !p.Root.IsProgram(p.Place) {
		return false
	}
	want, wantErr := os.Stat(p.Source)
	have, haveErr := os.Stat(place)
	if wantErr != nil || haveErr != nil || want.Size() != have.Size() {
		return false
	}
	if os.SameFile(want, have) {
		return true
	}
	sum := digestOf(p.Source)
	return sum != "" && sum == digestOf(place)
}

func digestOf(file string) digest.Digest {
	f, err := os.Open(file)
	if err != nil {
		return ""
	}
	defer f.Close()
	sum, _ := digest.FromReader(f) // a file that cannot be read is like no other
	return sum
}

func (p Program) isSmallInstalled() bool {
	place, err := p.Root.Path(SmallProgram(p.Place))
	return err == nil && p.Root.IsProgram(SmallProgram(p.Place)) && p.small.IsAt(place)
}

func (p Program) copyTo(w io.Writer) error {
	f, err := os.Open(p.Source)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}
