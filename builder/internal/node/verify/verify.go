//go:build linux

package verify

import (
	"context"
	"errors"
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// Node proves a node, baked or not. If containerd is not running, it is started privately.
func Node(ctx context.Context, t host.Target, mode Mode) (proof Proof, err error) {
	baked, err := receipt.Load(t.Root)
	if err != nil {
		return Proof{}, err
	}
	t = t.AsBaked(baked)
	host.AwaitServiceStart(ctx, t.Root)
	s, err := t.Open(ctx)
	if err != nil || mode == None {
		return Proof{Proved: None}, err
	}
	if !s.Node.Running {
		run, err := receipt.LockRun(ctx, t.Root, t.SayWaiting)
		if err != nil {
			return Proof{}, err
		}
		defer run.Release()
		s, err = t.Open(ctx) // whoever had the lock may have changed the node
		if err != nil {
			return Proof{}, err
		}
	}
	if err := s.Connect(ctx); err != nil {
		return Proof{}, err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()

	request := Request{Mode: mode, Receipt: baked}
	if other := s.Node.ReadsOtherConfig(); other != "" {
		return Proof{}, fmt.Errorf("verifying: containerd runs on %s, and not on %s: run prebake doctor", other, s.Node.Config.Path)
	}
	if file := s.Node.Stale(s.Store.Conn); file != "" {
		request.Caveats = []string{file + " changed after containerd started, so what it does after a restart is not proved"}
	}
	return Prove(ctx, s, request)
}
