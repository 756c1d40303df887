//go:build linux

// Command snapshotter is a proxy snapshotter for tests. Like SOCI, it takes a label that names the
// target as leave to ask a registry; unlike SOCI, it only notes that it would have, and fails.
package main

import (
	"context"
	"errors"
	"log"
	"net"
	"os"

	api "github.com/containerd/containerd/api/services/snapshots/v1"
	"github.com/containerd/containerd/v2/contrib/snapshotservice"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/plugins/snapshots/overlay"
	"google.golang.org/grpc"
)

type remote struct{ snapshots.Snapshotter }

func (r remote) Prepare(ctx context.Context, key, parent string, opts ...snapshots.Opt) ([]mount.Mount, error) {
	var info snapshots.Info
	for _, opt := range opts {
		if err := opt(&info); err != nil {
			return nil, err
		}
	}
	if info.Labels[snapshots.LabelSnapshotRef] != "" {
		return nil, errors.Join(errors.New("the registry is out of reach"), os.WriteFile("/var/log/registry-was-asked", nil, 0o644))
	}
	return r.Snapshotter.Prepare(ctx, key, parent, opts...)
}

func main() {
	inner, err := overlay.NewSnapshotter("/var/lib/proxy-snapshotter")
	if err != nil {
		log.Fatal(err)
	}
	l, err := net.Listen("unix", "/run/proxy-snapshotter.sock")
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	api.RegisterSnapshotsServer(server, snapshotservice.FromSnapshotter(remote{inner}))
	log.Fatal(server.Serve(l))
}
