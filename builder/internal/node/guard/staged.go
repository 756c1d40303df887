//go:build linux

package guard

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Staged is a program, and the small one that it carries if any. Each lies beside its place, or is there already.
type Staged struct {
	// Runner is the program for the units to run.
	Runner string
	// files has prebake itself first.
	files []*stagedFile
}

// Stage copies the programs next to their places. The caller must Discard them.
func (p Program) Stage() (*Staged, error) {
	whole, err := stageFile(p.Root, p.Place, p.isInstalled(), p.copyTo)
	if err != nil {
		return nil, err
	}
	if p.small == nil {
		return &Staged{Runner: p.Place, files: []*stagedFile{whole}}, nil
	}
	small, err := stageFile(p.Root, SmallProgram(p.Place), p.isSmallInstalled(), p.small.CopyTo)
	if err != nil {
		whole.discard()
		return nil, err
	}
	return &Staged{Runner: SmallProgram(p.Place), files: []*stagedFile{whole, small}}, nil
}

// Try runs the programs on the node, and sees that prebake has a command.
func (s *Staged) Try(ctx context.Context, command string) error {
	if err := s.files[0].try(ctx, command, "--help"); err != nil {
		return err
	}
	for _, small := range s.files[1:] {
		if err := small.try(ctx, "--help"); err != nil {
			return err
		}
	}
	return nil
}

// Commit puts the programs in their places, and reports whether that changed anything.
func (s *Staged) Commit() (bool, error) {
	changed := false
	for _, f := range s.files {
		if f.file == f.place {
			continue
		}
		changed = true
		if err := f.commit(); err != nil {
			return changed, err
		}
	}
	return changed, nil
}

// Discard removes the programs that were not committed.
func (s *Staged) Discard() {
	for _, f := range s.files {
		f.discard()
	}
}

type stagedFile struct {
	root rootfs.Root
	// file and place are the node's paths, with no links in them.
	file, place string
}

func stageFile(root rootfs.Root, place string, installed bool, write func(io.Writer) error) (*stagedFile, error) {
	ours, err := root.Path(place)
	if err != nil {
		return nil, err
	}
	inside, err := filepath.Rel(string(root), ours)
	if err != nil {
		return nil, err
	}
	f := &stagedFile{root: root, file: "/" + inside, place: "/" + inside}
	if installed {
		return f, nil
	}
	f.file = filepath.Join(filepath.Dir(f.place), "."+filepath.Base(f.place)+".next")
	return f, root.Replace(f.file, 0o755, write)
}

func (f *stagedFile) try(ctx context.Context, args ...string) error {
	if _, err := f.root.Output(ctx, f.file, args...); err != nil {
		return fmt.Errorf("the guard's program cannot run at %s: %w: use a current prebake for this node's architecture, name another place with --guard-path, or pass --no-guard", f.place, err)
	}
	return nil
}

func (f *stagedFile) commit() error {
	from, to := filepath.Join(string(f.root), f.file), filepath.Join(string(f.root), f.place)
	if err := os.Rename(from, to); err != nil {
		return fmt.Errorf("writing %s: %w", f.place, err)
	}
	f.file = f.place
	return rootfs.Sync(filepath.Dir(to))
}

func (f *stagedFile) discard() {
	if f.file != f.place {
		_, _ = f.root.Remove(f.file) // else the next run replaces it
	}
}
