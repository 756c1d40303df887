//go:build linux

package containerd

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/containerd/containerd/v2/core/metadata/boltutil"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	bolt "go.etcd.io/bbolt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// ContentDir returns the files of the content store under a containerd root.
func ContentDir(root string) bundle.Dir {
	return bundle.Dir(filepath.Join(root, "io.containerd.content.v1.content"))
}

// Stopped is the store of a containerd that is not running. It is read from its files, in the layout that
// containerd's packages metadata and storage document as version 1, and never written.
type Stopped struct {
	Root rootfs.Root
	// DataRoot is our own path to containerd's root.
	DataRoot string
}

// Blobs reads the content store.
func (s Stopped) Blobs() bundle.Blobs {
	return ContentDir(s.DataRoot)
}

// Observe is like [Client.Observe], but has no CRI to ask.
func (s Stopped) Observe(ctx context.Context, query Query) (*Observed, error) {
	observed := NewObserved(query.Snapshotter)
	keys := map[string]string{} // each snapshot's name in the snapshotter's own database
	err := readDatabase(filepath.Join(s.DataRoot, metadataFile), func(tx *bolt.Tx) error {
		return readMetadata(tx, observed, keys)
	})
	if err != nil {
		return nil, err
	}
	identify(ctx, observed, query, s.Blobs())

	in := newInspector(observed, query, files{root: s.Root, dataRoot: s.DataRoot})
	folders, err := s.findFolders(observed, keys, in.files)
	if err != nil {
		return nil, err
	}
	in.locate = func(_ context.Context, chain []string, use func(location) error) error {
		where := location{cumulative: query.Snapshotter == "native"}
		for _, name := range chain {
			where.folders = append(where.folders, folders[name])
		}
		return use(where)
	}
	return observed, in.inspect(ctx)
}

func readMetadata(tx *bolt.Tx, observed *Observed, keys map[string]string) error {
	readRecord := func(name string, b *bolt.Bucket, labels map[string]string) {
		target := b.Bucket([]byte("target"))
		if target == nil {
			return
		}
		size, _ := binary.Varint(target.Get([]byte("size")))
		observed.Records[name] = Record{Labels: labels, Target: ocispec.Descriptor{
			MediaType: string(target.Get([]byte("mediatype"))),
			Digest:    digest.Digest(target.Get([]byte("digest"))),
			Size:      size,
		}}
	}
	readBlob := func(name string, _ *bolt.Bucket, labels map[string]string) {
		observed.addBlob(digest.Digest(name), labels)
	}
	readSnapshot := func(name string, b *bolt.Bucket, labels map[string]string) {
		keys[name] = string(b.Get([]byte("name")))
		observed.Snapshots[name] = Snapshot{Condition: Present, Parent: string(b.Get([]byte("parent"))), mark: parseMark(labels)}
	}
	return errors.Join(
		eachBucket(tx, []string{"v1", Namespace, "images"}, readRecord),
		eachBucket(tx, []string{"v1", Namespace, "content", "blob"}, readBlob),
		eachBucket(tx, []string{"v1", Namespace, "snapshots", observed.Snapshotter}, readSnapshot))
}

// findFolders returns each snapshot's folder, and drops from observed those that the snapshotter does not have.
// Of snapshotters other than containerd's two plain ones, only the marks tell.
func (s Stopped) findFolders(observed *Observed, keys map[string]string, store files) (map[string]string, error) {
	folders := map[string]string{}
	subfolder, plain := map[string]string{"overlayfs": "fs", "native": ""}[observed.Snapshotter]
	home := snapshotterHome(s.DataRoot, observed.Snapshotter)
	for name, snapshot := range observed.Snapshots {
		folders[name] = store.folder(snapshot.mark)
		elsewhere := snapshot.mark != nil && filepath.IsAbs(snapshot.mark.Folder) // the config has a root_path
		plain = plain && !elsewhere
	}
	if !plain {
		return folders, nil
	}

	type entry struct {
		id     uint64
		active bool
	}
	entries := map[string]entry{}
	err := readDatabase(filepath.Join(home, snapshotterFile), func(tx *bolt.Tx) error {
		return eachBucket(tx, []string{"v1", "snapshots"}, func(key string, b *bolt.Bucket, _ map[string]string) {
			id, _ := binary.Uvarint(b.Get([]byte("id")))
			kind := b.Get([]byte("kind"))
			entries[key] = entry{id: id, active: len(kind) == 1 && snapshots.Kind(kind[0]) == snapshots.KindActive}
		})
	})
	if err != nil {
		return nil, err
	}
	for name, snapshot := range observed.Snapshots {
		found, ok := entries[keys[name]]
		if !ok {
			delete(observed.Snapshots, name)
			continue
		}
		snapshot.InUse = found.active
		observed.Snapshots[name] = snapshot
		folders[name] = filepath.Join(home, "snapshots", strconv.FormatUint(found.id, 10), subfolder)
	}
	return folders, nil
}

func eachBucket(tx *bolt.Tx, path []string, visit func(name string, b *bolt.Bucket, labels map[string]string)) error {
	parent := tx.Cursor().Bucket()
	for _, key := range path {
		parent = parent.Bucket([]byte(key))
		if parent == nil {
			return nil
		}
	}
	return parent.ForEachBucket(func(key []byte) error {
		b := parent.Bucket(key)
		labels, err := boltutil.ReadLabels(b)
		if err != nil {
			return fmt.Errorf("reading the labels of %s: %w", key, err)
		}
		visit(string(key), b, labels)
		return nil
	})
}
