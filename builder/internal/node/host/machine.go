//go:build linux

package host

import (
	"context"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/units"
)

// NewDriver returns a driver that changes this node. The session must be connected.
func (s *Session) NewDriver(from bundle.Blobs) *reconcile.Driver {
	return &reconcile.Driver{Store: s.Store, Snapshotter: s.Node.Snapshotter(), Machine: s, From: from, Warn: func(text string) { s.Log.Warn(text) }}
}

// Keep implements [reconcile.Machine].
func (s *Session) Keep(ctx context.Context, blobs []state.KeptBlob, from bundle.Blobs) error {
	return s.Kept().Keep(ctx, blobs, s.Node.Content(), from)
}

// DropKept implements [reconcile.Machine].
func (s *Session) DropKept(blobs []digest.Digest) error { return s.Kept().Drop(blobs) }

// WriteReceipt implements [reconcile.Machine].
func (s *Session) WriteReceipt(text []byte) error { return receipt.Write(s.Root, text) }

// WritePending implements [reconcile.Machine].
func (s *Session) WritePending(names []state.Pin) error {
	return receipt.UpdateNotes(s.Root, func(notes *receipt.Notes) { notes.Pruning = names })
}

// WriteSizes implements [reconcile.Machine].
func (s *Session) WriteSizes(sizes state.Sizes) error { return receipt.SaveSizes(s.Root, sizes) }

// StageProgram implements [reconcile.Machine].
func (s *Session) StageProgram(ctx context.Context, file state.File) error {
	_, temp, err := s.prepare(file)
	if err != nil {
		return fmt.Errorf("writing %s: %w", file.Path, err)
	}
	if s.stagedPrograms == nil {
		s.stagedPrograms = map[string]string{}
	}
	s.stagedPrograms[file.Path] = temp
	if err := os.Chmod(temp, file.Mode); err != nil { // the file that it replaces may not have been executable
		return err
	}
	if _, err := s.Root.Output(ctx, path.Join("/", strings.TrimPrefix(temp, string(s.Root))), "--help"); err != nil {
		return fmt.Errorf("the guard's program cannot run at %s: %w: use a current prebake for this node's architecture, name another place with --guard-path, or pass --no-guard", file.Path, err)
	}
	return nil
}

// prepare writes a file under its temporary name, unless [Session.StageProgram] has done that.
func (s *Session) prepare(file state.File) (replacement rootfs.Replacement, temp string, err error) {
	replacement.Mode = file.Mode
	if replacement.Path, err = s.Root.Path(file.Path); err != nil {
		return replacement, "", err
	}
	if temp = s.stagedPrograms[file.Path]; temp == "" {
		temp, err = replacement.Prepare(func(f *os.File) error { return file.Content.CopyTo(f) })
	}
	return replacement, temp, err
}

// WriteFile implements [reconcile.Machine].
func (s *Session) WriteFile(file state.File) error {
	if file.LinkTo != "" {
		link, err := s.Root.LinkPath(file.Path)
		if err != nil {
			return err
		}
		return os.Symlink(file.LinkTo, link)
	}
	replacement, temp, err := s.prepare(file)
	if err == nil {
		err = replacement.Commit(temp)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", file.Path, err)
	}
	return nil
}

// RemoveFile implements [reconcile.Machine].
func (s *Session) RemoveFile(path string) error {
	_, err := s.Root.Remove(path)
	return err
}

// RestartGuard implements [reconcile.Machine].
func (s *Session) RestartGuard(ctx context.Context, program string) error {
	return units.Load(ctx, program, s.Node.Managed(ctx))
}

// RemoveGuard implements [reconcile.Machine].
func (s *Session) RemoveGuard(ctx context.Context) error { return units.Remove(ctx, s.Root) }
