//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// Mode says how much to prove.
type Mode string

// The modes.
const (
	Auto        Mode = "auto"
	SandboxMode Mode = "sandbox"
	ImageMode   Mode = "image"
	None        Mode = "none"
)

// criLag is far longer than CRI takes to learn of a change.
const criLag = 10 * time.Second

// Proof is what a verification showed.
type Proof struct {
	Proved       Mode
	SandboxImage string
	Pinned       bool
	Unproved     []string
}

// Verify proves through CRI that the node can start a sandbox.
func Verify(ctx context.Context, t Target, mode Mode) (proof Proof, err error) {
	r, err := receipt.Load(t.Root)
	if err != nil {
		return Proof{}, err
	}
	s := &session{Target: t}
	node.AwaitServiceStart(ctx, t.Root)
	if s.node, err = t.inspect(ctx, r); err != nil || mode == None {
		return Proof{Proved: None}, err
	}
	if !s.node.Running {
		lock, err := t.lock(ctx)
		if err != nil {
			return Proof{}, err
		}
		defer lock.Release()
		if s.node, err = t.inspect(ctx, r); err != nil { // whoever had the lock may have changed it
			return Proof{}, err
		}
	}
	if err := s.connect(ctx); err != nil {
		return Proof{}, err
	}
	defer func() { err = errors.Join(err, s.disconnect()) }()
	proof, err = s.verify(ctx, mode, "", "")
	if file := s.node.Stale(s.client); file != "" {
		s.unproved(&proof, file+" changed after containerd started, so what it does after a restart is not proved")
	}
	return proof, err
}

func (s *session) unproved(p *Proof, what string) {
	p.Unproved = append(p.Unproved, what)
	s.Log.Warn(what)
}

// verify checks the configured sandbox image. After an install, want is the ID that it must have, and
// unloaded, if set, says why the daemon is not yet using the config.
func (s *session) verify(ctx context.Context, mode Mode, want digest.Digest, unloaded string) (Proof, error) {
	config := s.node.Config
	p := Proof{Proved: None, SandboxImage: config.SandboxImage.Value}
	if mode == None {
		return p, nil
	}
	if config.CRIDisabled.Value != "" {
		return p, fmt.Errorf("verifying: %s disables CRI: run prebake bake, which enables it", config.CRIDisabled.Where())
	}
	patience := time.Second // as the guard may just have restored it
	if want != "" {
		patience = criLag
	}
	mustPin := s.node.CanPin() && (s.node.SeesLabelChanges() || want == "")
	image, err := s.client.AwaitImage(ctx, p.SandboxImage, patience, func(i containerd.CRIImage) bool {
		return i.ID != "" && (want == "" || i.ID == want) && (i.Pinned || !mustPin)
	})
	p.Pinned = image.Pinned
	switch {
	case err != nil:
		return p, fmt.Errorf("verifying: %w", err)
	case image.ID == "":
		return p, fmt.Errorf("verifying: CRI does not have the sandbox image %q (%s): run prebake doctor", p.SandboxImage, config.SandboxImage.Where())
	case want != "" && image.ID != want:
		return p, fmt.Errorf("verifying: CRI has %s as %q, not the baked %s: something else is changing that name", image.ID, p.SandboxImage, want)
	case !image.Pinned && mustPin:
		return p, fmt.Errorf("verifying: the sandbox image %q is not pinned, so kubelet may delete it: run prebake doctor", p.SandboxImage)
	case !s.node.CanPin():
		s.unproved(&p, fmt.Sprintf("containerd %s is too old to pin images, so kubelet may delete them: upgrade to 1.6.22, 1.7.3 or later", s.node.Release))
	case !image.Pinned:
		s.unproved(&p, fmt.Sprintf("containerd %s sees a new pin only after its next restart, so the pin is not proved", s.node.Release))
	}
	p.Proved = ImageMode
	if s.node.StandIn != nil {
		s.unproved(&p, "nodeadm has not written containerd's config yet, so a temporary one of its shape was used: its base runtime spec, and what user data adds to it, are not proved")
	}
	if mode == ImageMode {
		return p, nil
	}

	why := s.node.WhyNoSandbox()
	if unloaded != "" {
		why = unloaded
	}
	if why != "" && mode == SandboxMode {
		return p, fmt.Errorf("verifying: no sandbox can start, as %s: use --verify auto or image", why)
	} else if why != "" {
		s.unproved(&p, "only the image was checked, and no sandbox was started, as "+why)
		return p, nil
	}
	if err := s.client.TrySandbox(ctx, config.SystemdCgroup); err != nil {
		return p, fmt.Errorf("verifying %q: %w", p.SandboxImage, err)
	}
	p.Proved = SandboxMode
	return p, nil
}
