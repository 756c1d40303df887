//go:build linux

package node

import (
	"context"
	"io"
	"io/fs"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
)

// Content returns the files of containerd's content store.
func (n *Node) Content() bundle.Dir {
	return containerd.ContentDir(n.Store().DataRoot)
}

// Blobs returns the places in which containerd's blobs can be read: its files, and the daemon for those who
// cannot see them.
func (s *Session) Blobs() []bundle.Blobs {
	return []bundle.Blobs{s.Node.Content(), daemonBlobs{s}}
}

// daemonBlobs reads through whichever connection the session has at the time.
type daemonBlobs struct{ *Session }

func (b daemonBlobs) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	if !b.connected {
		return nil, fs.ErrNotExist
	}
	return b.Store.Blobs().Open(ctx, blob)
}
