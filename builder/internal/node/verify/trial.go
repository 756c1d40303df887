//go:build linux

package verify

import (
	"context"
	"errors"
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// trySandbox starts a sandbox. In the mode Containers it also creates a container from each baked image, and counts those in proof.
func trySandbox(ctx context.Context, s *host.Session, request Request, proof *Proof) error {
	if request.Mode != Containers {
		return s.CRI.TrySandbox(ctx, nil)
	}
	if request.Receipt == nil {
		return fmt.Errorf("there is no image to create a container from: %w", receipt.ErrNotBaked)
	}

	// CRI creates a container even from a snapshot whose files are gone, so the files are checked too.
	desired := state.Want(request.Receipt.Merged(), s.Node.Snapshotter(), request.Receipt.Snapshotters)
	observed, err := observe(ctx, s, desired, state.Counted)
	if err == nil {
		err = observed.Unseen
	}
	if err != nil {
		return err
	}
	var names []string
	var packed []state.Image
	for _, d := range reconcile.Compare(desired, observed) {
		title := request.Receipt.Title(d.Image)
		switch {
		case d.StopsContainers():
			return fmt.Errorf("no container can start from %q: %s: run prebake repair", title, d.Describe(reconcile.Present()))
		case len(d.Held) == 0 && !d.Image.Pin && request.Baked != "": // it is another group's, as a bake has just seen its own
			proof.Unproved = append(proof.Unproved, fmt.Sprintf("no container was created from %q, which has no pin and is gone", title))
			continue
		case len(d.Held) == 0:
			return fmt.Errorf("no container can start from %q, as no name leads to the baked image any more: bake this node again", title)
		}
		names = append(names, d.Held[0])
		if observed.Holds[d.Image.ID()] == "" && !d.Image.Unpack {
			packed = append(packed, d.Image)
		}
	}
	err = s.CRI.TrySandbox(ctx, names)
	if err == nil {
		proof.Containers = len(names)
	}
	return errors.Join(err, packAgain(ctx, s, packed))
}

// packAgain drops the snapshots that CRI made for the trial, of images that are meant to stay packed.
func packAgain(ctx context.Context, s *host.Session, images []state.Image) error {
	if len(images) == 0 {
		return nil
	}
	for _, image := range images {
		if err := s.Store.ReleaseSnapshots(ctx, image.Config, s.Node.Snapshotter()); err != nil {
			return err
		}
	}
	return s.Store.Collect(ctx)
}

// checkSandboxFiles compares the sandbox image's files with its layers. It is the best proof where no sandbox can start.
func checkSandboxFiles(ctx context.Context, s *host.Session, proof *Proof) error {
	listed, err := s.List(ctx)
	if err != nil {
		return err
	}
	sandbox, err := s.SandboxIn(ctx, listed, proof.SandboxImage)
	if err != nil {
		return fmt.Errorf("%w: run prebake doctor", err)
	}
	desired := state.Want([]state.Image{sandbox}, s.Node.Snapshotter(), nil)
	observed, err := observe(ctx, s, desired, state.Deep)
	if err != nil {
		return err
	}
	if observed.Unseen != nil {
		proof.Unproved = append(proof.Unproved, "the image's files were not looked at, as "+observed.Unseen.Error())
	}
	if d := reconcile.Compare(desired, observed)[0]; d.StopsContainers() {
		return fmt.Errorf("no sandbox could start from %q: %s: run prebake doctor", proof.SandboxImage, d.Describe(reconcile.Present()))
	}
	return nil
}

func observe(ctx context.Context, s *host.Session, desired state.Desired, depth state.Depth) (*state.Observed, error) {
	seen, err := s.Observe(ctx, state.Goal{Stores: []state.Desired{desired}}, host.Check{Depth: depth})
	if err != nil {
		return nil, err
	}
	return seen.Stores[0], nil
}
