package reconcile_test

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const snapshotter = "overlayfs"

// library makes small, real images, and has their blobs.
type library map[digest.Digest][]byte

func (l library) Open(_ context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	data, found := l[blob.Digest]
	if !found {
		return nil, fmt.Errorf("blob %s: %w", blob.Digest, fs.ErrNotExist)
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

func (l library) add(mediaType string, data []byte) ocispec.Descriptor {
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	l[blob.Digest] = data
	return blob
}

// image returns one with two names, and a layer for each of files that holds only that file.
func (l library) image(t *testing.T, name string, files ...string) state.Image {
	t.Helper()
	config := ocispec.Image{Author: name, Platform: state.HostPlatform(), RootFS: ocispec.RootFS{Type: "layers"}}
	manifest := ocispec.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest}
	for _, file := range files {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		check(t, w.WriteHeader(&tar.Header{Name: file, Mode: 0o644, Size: int64(len(file))}))
		_, err := w.Write([]byte(file))
		check(t, err)
		check(t, w.Close())
		layer := l.add(ocispec.MediaTypeImageLayer, archive.Bytes())
		manifest.Layers = append(manifest.Layers, layer)
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Digest)
	}
	data, err := json.Marshal(config)
	check(t, err)
	manifest.Config = l.add(ocispec.MediaTypeImageConfig, data)
	data, err = json.Marshal(manifest)
	check(t, err)
	target := l.add(manifest.MediaType, data)

	resolved, err := bundle.Resolve(t.Context(), l, target, state.HostPlatform())
	check(t, err)
	names := []string{"example.com/" + name + ":1", "example.com/" + name + "@" + target.Digest.String()}
	return state.NewImage(bundle.Image{Source: names[0], Names: names, Settings: image.DefaultSettings()}, resolved)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeStore is a store in memory, with no garbage collector. TestStores holds it to what the real one does.
type fakeStore struct {
	*state.Observed
	library library
}

func newFakeStore(l library) *fakeStore {
	return &fakeStore{Observed: state.NewObserved(snapshotter), library: l}
}

func (f *fakeStore) Observe(ctx context.Context, query state.Query) (*state.Observed, error) {
	observed := state.NewObserved(query.Snapshotter)
	maps.Copy(observed.Blobs, f.Blobs)
	maps.Copy(observed.Snapshots, f.Snapshots)
	maps.Copy(observed.Holds, f.Holds)
	maps.Copy(observed.UsedByContainers, f.UsedByContainers)
	for name, record := range f.Records {
		resolved, err := bundle.Resolve(ctx, f.library, record.Target, state.HostPlatform())
		observed.Records[name] = state.Record{Target: record.Target, Labels: maps.Clone(record.Labels), ID: resolved.Config.Digest, Dead: err != nil}
	}
	return observed, nil
}

func (f *fakeStore) Mark(context.Context, *state.Observed) error    { return nil }
func (f *fakeStore) Collect(context.Context) error                  { return nil }
func (f *fakeStore) Hold(context.Context, ocispec.Descriptor) error { return nil }

func (f *fakeStore) DiskUsage(context.Context, string, string) (state.Size, error) {
	return state.Size{Bytes: 1, Inodes: 1}, nil
}

func (f *fakeStore) Mend(ctx context.Context, mending state.Mending) error {
	chain := mending.Image.ChainIDs()
	for _, position := range mending.Layers {
		if err := bundle.Probe(ctx, mending.From, mending.Image.Layers[position].Descriptor); err != nil {
			return err
		}
		f.Snapshots[chain[position]] = state.Snapshot{Condition: state.Present}
	}
	return nil
}

func (f *fakeStore) Stage(ctx context.Context, staging state.Staging) error {
	blobs := staging.Blobs
	for _, image := range staging.Images {
		blobs = append(blobs, image.Manifest, image.Config)
		for i, name := range image.ChainIDs() {
			_, exists := f.Snapshots[name]
			if !image.Unpack || !exists || !staging.SpareLayers {
				blobs = append(blobs, image.Layers[i].Descriptor)
			}
		}
	}
	for _, blob := range blobs {
		if f.Blobs[blob.Digest] == state.Present {
			continue
		}
		if err := bundle.Probe(ctx, staging.From, blob); err != nil {
			return err
		}
		f.Blobs[blob.Digest] = state.Present
	}
	for _, image := range staging.Images {
		if image.Unpack {
			f.unpack(image)
		}
	}
	return nil
}

func (f *fakeStore) unpack(image state.Image) {
	for _, name := range image.ChainIDs() {
		if _, exists := f.Snapshots[name]; !exists {
			f.Snapshots[name] = state.Snapshot{Condition: state.Present}
		}
		f.Holds[image.Config.Digest] = name
	}
}

func (f *fakeStore) Create(ctx context.Context, name string, record state.Record) (bool, error) {
	if _, taken := f.Records[name]; taken {
		return false, nil
	}
	return true, f.Put(ctx, name, record)
}

func (f *fakeStore) Put(ctx context.Context, name string, record state.Record) error {
	f.Records[name] = state.Record{Target: record.Target, Labels: f.Records[name].Labels}
	return f.Label(ctx, name, record.Labels)
}

func (f *fakeStore) Label(_ context.Context, name string, labels map[string]string) error {
	record, exists := f.Records[name]
	if !exists {
		return nil
	}
	merged := map[string]string{}
	maps.Copy(merged, record.Labels)
	maps.Copy(merged, labels)
	maps.DeleteFunc(merged, func(_, value string) bool { return value == "" })
	record.Labels = merged
	f.Records[name] = record
	return nil
}

func (f *fakeStore) Delete(_ context.Context, name string) error {
	delete(f.Records, name)
	return nil
}

func (f *fakeStore) loseBlob(_ *testing.T, blob digest.Digest) {
	if f.Blobs[blob] == state.Present {
		f.Blobs[blob] = state.Damaged
	}
}

func (f *fakeStore) loseFile(_ *testing.T, image state.Image, layer int, _ string) {
	name := image.ChainIDs()[layer]
	if _, exists := f.Snapshots[name]; exists {
		f.Snapshots[name] = state.Snapshot{Condition: state.Damaged}
	}
}
