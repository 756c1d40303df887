//go:build linux

package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/metadata/boltutil"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	bolt "go.etcd.io/bbolt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Stopped is the store of a containerd that is not running. It is read from its files, in the layout that
// containerd's packages metadata and storage document as version 1, and never written.
type Stopped struct {
	fsck.Files
}

// Blobs reads the content store.
func (s Stopped) Blobs() bundle.Blobs {
	return containerd.ContentDir(s.DataRoot)
}

// Observe is like [Store.Observe], but has no CRI to ask.
func (s Stopped) Observe(ctx context.Context, query state.Query) (*state.Observed, error) {
	observed := state.NewObserved(query.Snapshotter)
	keys := map[string]string{} // each snapshot's name in the snapshotter's own database
	var existing []containers.Container
	err := fsck.ReadDatabase(filepath.Join(s.DataRoot, containerd.MetadataFile), func(tx *bolt.Tx) (err error) {
		if query.Containers {
			if existing, err = readContainers(tx); err != nil {
				return err
			}
		}
		return readMetadata(tx, observed, keys)
	})
	if err != nil {
		return nil, err
	}
	identify(ctx, observed, query, s.Blobs())
	noteContainers(observed, existing)

	folders, err := s.findFolders(observed, keys)
	if err != nil {
		return nil, err
	}
	locate := func(_ context.Context, chain []string, use func(fsck.Location) error) error {
		where := fsck.Location{Cumulative: query.Snapshotter == "native"}
		for _, name := range chain {
			where.Folders = append(where.Folders, folders[name])
		}
		return use(where)
	}
	return observed, fsck.Inspect(ctx, observed, query, s.Files, fsck.Snapshotter{Locate: locate})
}

func readMetadata(tx *bolt.Tx, observed *state.Observed, keys map[string]string) error {
	readRecord := func(name string, b *bolt.Bucket, labels map[string]string) {
		target := b.Bucket([]byte("target"))
		if target == nil {
			return
		}
		size, _ := binary.Varint(target.Get([]byte("size")))
		observed.Records[name] = state.Record{Labels: labels, Target: ocispec.Descriptor{
			MediaType: string(target.Get([]byte("mediatype"))),
			Digest:    digest.Digest(target.Get([]byte("digest"))),
			Size:      size,
		}}
	}
	readBlob := func(name string, _ *bolt.Bucket, labels map[string]string) {
		addBlob(observed, digest.Digest(name), labels)
	}
	readSnapshot := func(name string, b *bolt.Bucket, labels map[string]string) {
		keys[name] = string(b.Get([]byte("name")))
		observed.Snapshots[name] = state.Snapshot{Condition: state.Present, Parent: string(b.Get([]byte("parent"))), Mark: fsck.ParseMark(labels)}
	}
	return errors.Join(
		eachBucket(tx, []string{"v1", state.Namespace, "images"}, readRecord),
		eachBucket(tx, []string{"v1", state.Namespace, "content", "blob"}, readBlob),
		eachBucket(tx, []string{"v1", state.Namespace, "snapshots", observed.Snapshotter}, readSnapshot))
}

func readContainers(tx *bolt.Tx) ([]containers.Container, error) {
	var existing []containers.Container
	var errs []error
	err := eachBucket(tx, []string{"v1", state.Namespace, "containers"}, func(_ string, b *bolt.Bucket, _ map[string]string) {
		extensions, err := boltutil.ReadExtensions(b)
		errs = append(errs, err)
		existing = append(existing, containers.Container{Image: string(b.Get([]byte("image"))), Extensions: extensions})
	})
	return existing, errors.Join(append(errs, err)...)
}

// findFolders returns each snapshot's folder, and drops from observed those that the snapshotter does not have.
// It reads the database of overlayfs or native. The layout of other snapshotters is not known, so there it uses the marks.
func (s Stopped) findFolders(observed *state.Observed, keys map[string]string) (map[string]string, error) {
	folders := map[string]string{}
	subfolder, plain := map[string]string{"overlayfs": "fs", "native": ""}[observed.Snapshotter]
	home := s.Home(observed.Snapshotter)
	if !plain {
		for name, snapshot := range observed.Snapshots {
			switch mark := snapshot.Mark; {
			case mark == nil:
			case filepath.IsAbs(mark.Folder):
				folders[name], _ = s.Root.Path(mark.Folder) // a path that cannot be resolved is not checked
			default:
				folders[name] = filepath.Join(s.DataRoot, mark.Folder)
			}
		}
		return folders, nil
	}

	type entry struct {
		id     uint64
		active bool
	}
	entries := map[string]entry{}
	err := fsck.ReadDatabase(filepath.Join(home, containerd.SnapshotterFile), func(tx *bolt.Tx) error {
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
