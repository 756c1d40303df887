//go:build linux

package containerd

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/metadata/boltutil"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

const metadataFile = "io.containerd.metadata.v1.bolt/meta.db"

// ContentDir returns the files of the content store under a containerd root.
func ContentDir(root string) bundle.Dir {
	return bundle.Dir(filepath.Join(root, "io.containerd.content.v1.content"))
}

// openMetadata opens the database of a stopped containerd, read-only. It returns nil if there is none yet.
func openMetadata(root string) (*bolt.DB, error) {
	file := filepath.Join(root, metadataFile)
	if info, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil, nil
	}
	// A daemon that is shutting down lets go within this time.
	db, err := bolt.Open(file, 0, &bolt.Options{ReadOnly: true, Timeout: 5 * time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another containerd is using %s: pass its socket as --address, or stop it", root)
	} else if err != nil {
		return nil, fmt.Errorf("opening %s: %w", file, err)
	}
	return db, nil
}

// ReadState reads the metadata under the root of a containerd that is not running, and writes nothing.
// The layout is the one that containerd's package metadata documents as version 1.
func ReadState(root, snapshotter string) (*State, error) {
	s := newState(snapshotter, ContentDir(root))
	db, err := openMetadata(root)
	if db == nil {
		return s, err
	}
	defer db.Close()
	return s, db.View(func(tx *bolt.Tx) error {
		return errors.Join(
			eachBucket(tx, []string{"images"}, func(name string, b *bolt.Bucket, labels map[string]string) {
				if t := b.Bucket([]byte("target")); t != nil {
					size, _ := binary.Varint(t.Get([]byte("size")))
					s.Records[name] = Record{ocispec.Descriptor{
						MediaType: string(t.Get([]byte("mediatype"))), Digest: digest.Digest(t.Get([]byte("digest"))), Size: size,
					}, labels}
				}
			}),
			eachBucket(tx, []string{"content", "blob"}, func(name string, _ *bolt.Bucket, labels map[string]string) {
				s.Content[digest.Digest(name)] = labels
			}),
			eachBucket(tx, []string{"snapshots", snapshotter}, func(name string, _ *bolt.Bucket, _ map[string]string) {
				s.Snapshots[name] = true
			}))
	})
}

func eachBucket(tx *bolt.Tx, path []string, f func(name string, b *bolt.Bucket, labels map[string]string)) error {
	parent := tx.Cursor().Bucket()
	for _, key := range append([]string{"v1", Namespace}, path...) {
		if parent = parent.Bucket([]byte(key)); parent == nil {
			return nil
		}
	}
	return parent.ForEachBucket(func(key []byte) error {
		b := parent.Bucket(key)
		labels, err := boltutil.ReadLabels(b)
		f(string(key), b, labels)
		return err
	})
}

// RootHidden reports whether the daemon has a database open that is no longer the one under its root,
// because something was mounted over the root or replaced it.
func (c *Client) RootHidden(root string) bool {
	maps, err := os.Open(fmt.Sprintf("/proc/%d/maps", c.pid))
	if err != nil {
		return false
	}
	defer maps.Close()
	for lines := bufio.NewScanner(maps); lines.Scan(); {
		if !strings.Contains(lines.Text(), metadataFile) {
			continue
		}
		span, _, _ := strings.Cut(lines.Text(), " ")
		open, err := os.Stat(fmt.Sprintf("/proc/%d/map_files/%s", c.pid, span))
		if err != nil {
			return false
		}
		visible, err := c.view().Stat(filepath.Join(root, metadataFile))
		return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(open, visible)
	}
	return false
}
