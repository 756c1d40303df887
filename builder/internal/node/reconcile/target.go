//go:build linux

package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// Target is the node to work on, and where to tell of the work.
type Target struct {
	node.Options
	Log *slog.Logger
}

func (t Target) infof(format string, args ...any) { t.Log.Info(fmt.Sprintf(format, args...)) }

// lock waits until it has the node to itself.
func (t Target) lock(ctx context.Context) (*receipt.Lock, error) {
	return receipt.Acquire(ctx, t.Root, true, t.sayWaiting)
}

func (t Target) sayWaiting() { t.Log.Info("waiting for another prebake to finish") }

// inspect looks at a node with the options that it was baked with, unless the user gave others. r may be nil.
func (t Target) inspect(ctx context.Context, r *receipt.Receipt) (*node.Node, error) {
	opts := t.Options
	if r != nil {
		opts.Config, opts.Address = cmp.Or(opts.Config, r.Config), cmp.Or(opts.Address, r.Address)
		opts.Flavor = cmp.Or(opts.Flavor, node.Flavor(r.Flavor))
	}
	return node.Inspect(ctx, opts)
}

// session is a node and a connection to its containerd.
type session struct {
	Target
	node   *node.Node
	client *containerd.Client
	// leaveRunning forbids a restart.
	leaveRunning bool
}

func (s *session) connect(ctx context.Context) (err error) {
	s.client, err = s.node.Connect(ctx)
	return err
}

func (s *session) disconnect() error {
	if s.client == nil {
		return nil
	}
	c := s.client
	s.client = nil
	return c.Close()
}

func (s *session) state(ctx context.Context) (*containerd.State, error) {
	return s.client.State(ctx, s.node.Snapshotter())
}

// dataRoot is our path to containerd's root.
func (s *session) dataRoot() string {
	dir, _ := s.Root.Path(s.node.DataRoot)
	return dir
}

// errRootHidden stops all writing: new files would land on the volume, and their records beneath it.
var errRootHidden = errors.New("it was mounted over or moved after containerd started: run systemctl restart containerd")

func (s *session) checkRoot() error {
	if s.client.RootHidden(s.node.DataRoot) {
		return fmt.Errorf("containerd is not using what is now at %s, as %w", s.node.DataRoot, errRootHidden)
	}
	return nil
}

// withReceipt runs f on a baked node, with the lock held alone and a containerd to talk to.
func (t Target) withReceipt(ctx context.Context, f func(*session, *receipt.Receipt) error) (err error) {
	lock, err := t.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Release()
	r, err := receipt.Load(t.Root)
	if err != nil {
		return err
	} else if r == nil {
		return errNotBaked
	}
	s := &session{Target: t}
	node.AwaitServiceStart(ctx, t.Root)
	if s.node, err = t.inspect(ctx, r); err != nil {
		return err
	}
	if err := s.connect(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.disconnect()) }()
	return f(s, r)
}

var errNotBaked = errors.New("this node has no " + receipt.File + ", so prebake has baked nothing here")
