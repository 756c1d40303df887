//go:build linux

package guard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Program is a prebake program on its way to a node.
type Program struct {
	Root rootfs.Root
	// Source is our own path to it, and Place the node's path for it.
	Source, Place string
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

// Staged is a program that lies beside its place, or is there already.
type Staged struct {
	root rootfs.Root
	// file and place are the node's paths, with no links in them.
	file, place string
}

// Stage copies the program next to its place. The caller must Discard it.
func (p Program) Stage() (*Staged, error) {
	ours, err := p.Root.Path(p.Place)
	if err != nil {
		return nil, err
	}
	inside, err := filepath.Rel(string(p.Root), ours)
	if err != nil {
		return nil, err
	}
	staged := &Staged{root: p.Root, file: "/" + inside, place: "/" + inside}
	if p.isInstalled() {
		return staged, nil
	}
	staged.file = filepath.Join(filepath.Dir(staged.place), "."+filepath.Base(staged.place)+".next")
	return staged, p.Root.Replace(staged.file, 0o755, func(w io.Writer) error {
		f, err := os.Open(p.Source)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.Copy(w, f)
		return err
	})
}

// Try runs the program on the node, and sees that it has a command.
func (s *Staged) Try(ctx context.Context, command string) error {
	if _, err := s.root.Output(ctx, s.file, command, "--help"); err != nil {
		return fmt.Errorf("the guard's program cannot run at %s: %w: use a current prebake for this node's architecture, name another place with --guard-path, or pass --no-guard", s.place, err)
	}
	return nil
}

// Commit puts the program in its place, and reports whether that changed anything.
func (s *Staged) Commit() (bool, error) {
	if s.file == s.place {
		return false, nil
	}
	from, to := filepath.Join(string(s.root), s.file), filepath.Join(string(s.root), s.place)
	if err := os.Rename(from, to); err != nil {
		return false, fmt.Errorf("writing %s: %w", s.place, err)
	}
	s.file = s.place
	return true, rootfs.Sync(filepath.Dir(to))
}

// Discard removes a program that was not committed.
func (s *Staged) Discard() {
	if s.file != s.place {
		_, _ = s.root.Remove(s.file) // else the next run replaces it
	}
}
