//go:build linux

package reconcile_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/store"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// damageable is a store whose files a test can take away behind its back.
type damageable interface {
	reconcile.Store
	loseBlob(t *testing.T, blob digest.Digest)
	loseFile(t *testing.T, image state.Image, layer int, name string)
}

// realStore is a containerd of the test's own, with no CRI and no network.
type realStore struct {
	*store.Lease
	root string
}

func newRealStore(t *testing.T) realStore {
	t.Helper()
	testnode.RequireRoot(t)
	dir := t.TempDir()
	root, address, config := filepath.Join(dir, "root"), filepath.Join(dir, "s"), filepath.Join(dir, "config.toml")
	text := fmt.Sprintf(`version = 3
root = %q
state = %q
imports = []
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime",
  "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
`, root, filepath.Join(dir, "state"))
	check(t, os.WriteFile(config, []byte(text), 0o644))
	daemon := exec.CommandContext(t.Context(), testnode.Tool(t, "containerd-2.4"), "--config", config, "--address", address)
	daemon.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	check(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() }) // it is killed

	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		client, err := containerd.Connect(t.Context(), address, root)
		if errors.Is(err, containerd.ErrNotRunning) && time.Now().Before(deadline) {
			continue
		}
		check(t, err)
		t.Cleanup(func() { check(t, client.Close()) })
		return realStore{Lease: store.New(client).NewLease(), root: root}
	}
}

func (r realStore) loseBlob(t *testing.T, blob digest.Digest) {
	t.Helper()
	check(t, os.Remove(containerd.ContentDir(r.root).Path(blob)))
}

func (r realStore) loseFile(t *testing.T, _ state.Image, _ int, name string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(r.root, "*.overlayfs/snapshots/*/fs", name))
	if err != nil || len(files) != 1 {
		t.Fatalf("%s is in %v: %v", name, files, err)
	}
	check(t, os.Remove(files[0]))
}

// TestStores is the contract of reconcile.Store, which the planner's other tests rely on the fake to keep.
func TestStores(t *testing.T) {
	stores := map[string]func(*testing.T, library) damageable{
		"fake": func(_ *testing.T, l library) damageable { return newFakeStore(l) },
		"real": func(t *testing.T, _ library) damageable { return newRealStore(t) },
	}
	for name, newStore := range stores {
		t.Run(name, func(t *testing.T) {
			l := library{}
			c := contract{library: l, store: newStore(t, l)}
			t.Run("staging", c.staging)
			t.Run("records", c.records)
			t.Run("damage", c.damage)
			t.Run("a source that lacks a layer", c.lackingSource)
		})
	}
}

type contract struct {
	library library
	store   damageable
}

func (c contract) stage(t *testing.T, image state.Image, spareLayers bool) {
	t.Helper()
	images := []state.Image{image}
	check(t, c.store.Stage(t.Context(), state.Staging{Images: images, From: c.library, Snapshotter: snapshotter, SpareLayers: spareLayers}))
}

func (c contract) observe(t *testing.T, image state.Image) *state.Observed {
	t.Helper()
	query := state.Want([]state.Image{image}, snapshotter, nil).Query(state.Ordinary)
	query.Layers = c.library
	observed, err := c.store.Observe(t.Context(), query)
	check(t, err)
	return observed
}

// expect compares the conditions of an image's blobs, and of its snapshots: 0 is absent, 1 present and 2 damaged.
func (c contract) expect(t *testing.T, image state.Image, blobs, snapshots string) {
	t.Helper()
	observed := c.observe(t, image)
	var gotBlobs, gotSnapshots string
	for _, blob := range image.Blobs() {
		gotBlobs += fmt.Sprint(observed.Blobs[blob.Digest])
	}
	for _, name := range image.ChainIDs() {
		gotSnapshots += fmt.Sprint(observed.Snapshots[name].Condition)
	}
	if gotBlobs != blobs || gotSnapshots != snapshots {
		t.Fatalf("blobs %s and snapshots %s, want %s and %s", gotBlobs, gotSnapshots, blobs, snapshots)
	}
}

func (c contract) staging(t *testing.T) {
	image := c.library.image(t, "staged", "s1", "s2")
	c.expect(t, image, "0000", "00")
	image.Unpack = false
	c.stage(t, image, false)
	c.expect(t, image, "1111", "00")
	image.Unpack = true
	c.stage(t, image, false)
	c.expect(t, image, "1111", "11")

	observed := c.observe(t, image)
	if got, want := observed.Holds[image.ID()], image.ChainIDs()[1]; got != want {
		t.Errorf("its config holds %q, want %q", got, want)
	}
	if _, named := observed.Records[image.Names[0]]; named {
		t.Error("staging made a record")
	}
}

func (c contract) records(t *testing.T) {
	first, second := c.library.image(t, "first", "r1"), c.library.image(t, "second", "r2")
	c.stage(t, first, false)
	c.stage(t, second, false)
	name := first.Names[0]
	expect := func(id digest.Digest, labels string) {
		t.Helper()
		record := c.observe(t, first).Records[name]
		if got := record.Labels["a"] + record.Labels["b"]; record.ID != id || got != labels {
			t.Fatalf("got %+v, want the ID %q and the labels %q", record, id, labels)
		}
	}
	create := func(image state.Image, want bool) {
		t.Helper()
		created, err := c.store.Create(t.Context(), name, state.Record{Target: image.Target(), Labels: map[string]string{"a": "A"}})
		if created != want || err != nil {
			t.Fatalf("created: %v, %v", created, err)
		}
	}
	check(t, c.store.Label(t.Context(), name, map[string]string{"a": "A"}))
	check(t, c.store.Delete(t.Context(), name))
	expect("", "")
	create(first, true)
	create(second, false)
	expect(first.ID(), "A")
	check(t, c.store.Put(t.Context(), name, state.Record{Target: second.Target(), Labels: map[string]string{"b": "B"}}))
	expect(second.ID(), "AB")
	check(t, c.store.Label(t.Context(), name, map[string]string{"a": ""}))
	expect(second.ID(), "B")
	check(t, c.store.Delete(t.Context(), name))
	expect("", "")
}

func (c contract) damage(t *testing.T) {
	image := c.library.image(t, "damaged", "d1", "d2")
	c.stage(t, image, false)
	c.store.loseBlob(t, image.Config.Digest)
	c.store.loseBlob(t, image.Layers[1].Digest)
	c.store.loseFile(t, image, 0, "d1")
	c.expect(t, image, "1212", "21")

	c.stage(t, image, true)
	c.expect(t, image, "1112", "21")
	c.stage(t, image, false)
	c.expect(t, image, "1111", "21")
	check(t, c.store.Mend(t.Context(), state.Mending{Image: image, Snapshotter: snapshotter, Layers: []int{0}, From: c.library}))
	c.expect(t, image, "1111", "11")
}

func (c contract) lackingSource(t *testing.T) {
	image := c.library.image(t, "lacking", "l1")
	delete(c.library, image.Layers[0].Digest)
	image.Unpack = true
	images := []state.Image{image}
	err := c.store.Stage(t.Context(), state.Staging{Images: images, From: c.library, Snapshotter: snapshotter})
	if !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v", err)
	}
	if _, made := c.observe(t, image).Snapshots[image.ChainIDs()[0]]; made {
		t.Error("it has a snapshot")
	}
}
