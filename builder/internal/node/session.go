//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/cri"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/store"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Target is the node to work on, and where to tell of the work.
type Target struct {
	Options
	Log *slog.Logger
}

// Infof logs a step.
func (t Target) Infof(format string, args ...any) {
	t.Log.Info(fmt.Sprintf(format, args...))
}

// SayWaiting logs that a lock is held by someone else.
func (t Target) SayWaiting() {
	t.Log.Info("waiting for another prebake to finish")
}

// AsBaked returns the target with the options that the node was baked with, where the user gave none. r may be nil.
func (t Target) AsBaked(r *receipt.Receipt) Target {
	if r != nil {
		t.Config = cmp.Or(t.Config, r.Config)
		t.Address = cmp.Or(t.Address, r.Address)
		t.Flavor = cmp.Or(t.Flavor, r.Flavor)
	}
	return t
}

// Session is a node and, once connected, its containerd.
type Session struct {
	Target
	Node *Node
	// Store is the connection, and a lease that outlasts a restart of the daemon. It is nil until Connect.
	Store *store.Lease
	// CRI is the same connection, as kubelet would use it. It is nil until Connect.
	CRI *cri.Client
	// LeaveRunning forbids a restart.
	LeaveRunning bool
	// AlsoUses are the snapshotters that a private daemon must have, beside the node's own.
	AlsoUses []string

	connected bool
	// borrowed is set while containerd.service is stopped for a private daemon's sake.
	borrowed bool
}

// Open inspects the node.
func (t Target) Open(ctx context.Context) (*Session, error) {
	n, err := Inspect(ctx, t.Options)
	if err != nil {
		return nil, err
	}
	return &Session{Target: t, Node: n}, nil
}

// Connect is [Node.Connect]. The caller must Close the session.
func (s *Session) Connect(ctx context.Context) error {
	if s.connected {
		return nil
	}
	conn, err := s.Node.Connect(ctx, s.AlsoUses)
	if err != nil {
		return err
	}
	if s.Store == nil {
		s.Store = store.New(conn).NewLease()
	}
	s.Store.Conn = conn
	s.CRI = cri.New(conn)
	s.connected = true
	return nil
}

// Close drops the lease and the connection, stops a private daemon, and starts a service that was borrowed from.
func (s *Session) Close(ctx context.Context) error {
	var err error
	if s.connected {
		err = errors.Join(s.Store.Release(ctx), s.disconnect())
	}
	return errors.Join(err, s.resumeService(ctx))
}

func (s *Session) disconnect() error {
	if !s.connected {
		return nil
	}
	s.connected = false
	return s.Store.Close()
}

// Observe looks at the store through the daemon if there is a connection or one runs, and else reads its files.
// It starts no daemon, as even that would write to the store.
func (s *Session) Observe(ctx context.Context, query state.Query) (*state.Observed, error) {
	if !s.connected && !s.Node.Running {
		return s.Node.Store().Observe(ctx, query)
	}
	if err := s.Connect(ctx); err != nil {
		return nil, err
	}
	return s.Store.Observe(ctx, query)
}

// WillReadOtherConfig is [Node.WillReadOtherConfig], unless the user has said which containerd is meant.
func (s *Session) WillReadOtherConfig() string {
	if s.Config != "" || s.Address != "" {
		return ""
	}
	return s.Node.WillReadOtherConfig()
}

// CheckRoot stops all writing to a hidden store: new files would land on the volume, and their records beneath it.
func (s *Session) CheckRoot() error {
	if s.Store.RootHidden() {
		return fmt.Errorf("containerd is not using what is now at %s, as it was mounted over or moved after containerd started: run systemctl restart containerd", s.Node.DataRoot)
	}
	return nil
}

// SetAsideCorrupt renames the databases that containerd cannot read, so that it starts new ones.
// It reports whether there were any.
func (s *Session) SetAsideCorrupt() (bool, error) {
	moved, err := s.Node.Store().SetAsideCorrupt(s.Node.Snapshotter(), s.Node.State)
	for _, file := range moved {
		s.Log.Warn("containerd could not read one of its databases, which is now " + file + ". Baked images come back from the kept copy, and others must be pulled again")
	}
	return len(moved) > 0, err
}
