//go:build linux

// Package fsck checks the files behind containerd's records: blobs, snapshot folders and databases.
package fsck

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const (
	// censusBudget is how many files an ordinary check counts, in all images together.
	censusBudget = 20_000
	// smallLayer is the compressed size up to which a layer is read just to name its damaged files.
	// An ordinary check also reads that much, in all, for the snapshots that have no mark.
	smallLayer = 16 << 20
)

// ErrFolderLost means that the snapshotter lists a snapshot, and finds no folder for it.
var ErrFolderLost = errors.New("the snapshot's folder is gone")

// Location says where the files of a chain of snapshots are.
type Location struct {
	// Folders has our path for each snapshot, lowest first, or "" where the snapshotter shows none.
	Folders []string
	// Cumulative means that the top holds the files of all layers, and not just of its own.
	Cumulative bool
	// Mount, if set, shows the files of a snapshotter that has no folders, for as long as its argument runs.
	Mount func(func(folder string) error) error
}

// Locator finds the folders of a chain of snapshots by asking the snapshotter. They are valid while use runs.
type Locator func(ctx context.Context, chain []string, use func(Location) error) error

// ErrNoFolders means that a snapshot's files are not in a plain folder.
var ErrNoFolders = errors.New("the snapshotter shows its files in no folder that can be read from here")

// inspector looks at the files behind containerd's records, and notes in observed those that are damaged.
type inspector struct {
	Files
	observed *state.Observed
	query    state.Query
	// locate finds a chain's folders without relying on marks.
	locate Locator

	// What an ordinary check may still count, in files, and read, in compressed bytes.
	budget, readBudget int64
	// The depth at which each blob and snapshot has been looked at, as images share them.
	blobsDone     map[digest.Digest]state.Depth
	snapshotsDone map[string]state.Depth
	// vouchedFor are the snapshots whose every file was counted or compared.
	vouchedFor map[string]bool
}

// Inspect checks the files of the query's images, and notes in observed the blobs and snapshots that are damaged.
func Inspect(ctx context.Context, observed *state.Observed, query state.Query, where Files, locate Locator) error {
	in := &inspector{
		Files:         where,
		locate:        locate,
		observed:      observed,
		query:         query,
		budget:        censusBudget,
		readBudget:    smallLayer,
		blobsDone:     map[digest.Digest]state.Depth{},
		snapshotsDone: map[string]state.Depth{},
		vouchedFor:    map[string]bool{},
	}
	return in.inspect(ctx)
}

func (in *inspector) inspect(ctx context.Context) error {
	for _, subject := range in.query.Images {
		for _, blob := range subject.Metadata() {
			in.inspectBlob(ctx, blob, state.Deep) // they are small, and one wrong byte stops every container
		}
		for _, layer := range subject.LayerBlobs() {
			in.inspectBlob(ctx, layer, subject.Depth)
		}
		if err := in.inspectChain(ctx, subject); err != nil {
			return err
		}
		if ctx.Err() != nil { // what was cut short looks like damage
			return context.Cause(ctx)
		}
	}
	return nil
}

func (in *inspector) inspectBlob(ctx context.Context, blob ocispec.Descriptor, depth state.Depth) {
	done, seen := in.blobsDone[blob.Digest]
	if seen && done >= depth {
		return
	}
	in.blobsDone[blob.Digest] = depth
	if in.observed.Blobs[blob.Digest] != state.Present {
		return
	}
	hash := depth == state.Deep || in.query.Suspect[blob.Digest]
	if !SoundFile(ctx, containerd.ContentDir(in.DataRoot), blob, hash) {
		in.observed.Blobs[blob.Digest] = state.Damaged
	}
}

// SoundFile reports whether a blob's file has its size and, with hash, its digest.
func SoundFile(ctx context.Context, dir bundle.Dir, blob ocispec.Descriptor, hash bool) bool {
	info, err := os.Stat(dir.Path(blob.Digest))
	if err != nil || info.Size() != blob.Size {
		return false
	}
	return !hash || bundle.CheckBlob(ctx, dir, blob) == nil
}

// inspectChain looks at as many of an image's snapshots as containerd lists.
func (in *inspector) inspectChain(ctx context.Context, subject state.Subject) error {
	chain := subject.ChainIDs()
	if gap := slices.IndexFunc(chain, in.isAbsent); gap >= 0 {
		chain = chain[:gap]
	}
	if subject.Depth < state.Deep {
		if marked, ok := in.markedLocation(chain); ok {
			return in.inspectFolders(ctx, subject, chain, marked)
		}
	}
	for len(chain) > 0 {
		err := in.locate(ctx, chain, func(where Location) error {
			return in.inspectFolders(ctx, subject, chain, where)
		})
		top := chain[len(chain)-1]
		switch {
		case errors.Is(err, ErrFolderLost):
			in.condemn(top, nil)
		case errdefs.IsNotFound(err): // it was collected a moment ago
			delete(in.observed.Snapshots, top)
		default:
			return err
		}
		chain = chain[:len(chain)-1]
	}
	return nil
}

func (in *inspector) isAbsent(name string) bool {
	return in.observed.Snapshots[name].Condition == state.Absent
}

// markedLocation returns the folders that a chain's marks name, if each has one and it is there.
func (in *inspector) markedLocation(chain []string) (Location, bool) {
	where := Location{Cumulative: in.query.Snapshotter == "native"}
	for _, name := range chain {
		folder := in.Folder(in.observed.Snapshots[name].Mark)
		if !isFolder(folder) {
			return Location{}, false
		}
		where.Folders = append(where.Folders, folder)
	}
	return where, true
}

func (in *inspector) inspectFolders(ctx context.Context, subject state.Subject, chain []string, where Location) error {
	for i, name := range chain {
		done, seen := in.snapshotsDone[name]
		if seen && done >= subject.Depth {
			continue
		}
		layers := subject.LayerBlobs()[i : i+1]
		if where.Cumulative {
			layers = subject.LayerBlobs()[:i+1]
		}
		isTop := i == len(chain)-1
		switch {
		case where.Folders[i] != "":
			in.snapshotsDone[name] = subject.Depth
			if err := in.inspectFolder(ctx, name, where.Folders[i], layers, subject.Depth); err != nil {
				return err
			}
		case isTop && subject.Depth == state.Deep:
			if err := in.compareMounted(ctx, name, where, layers); err != nil {
				return err
			}
		}
	}
	in.inspectProgram(ctx, subject, chain, where)
	return nil
}

func (in *inspector) inspectFolder(ctx context.Context, name, folder string, layers []ocispec.Descriptor, depth state.Depth) error {
	if !isFolder(folder) {
		in.condemn(name, nil)
		return nil
	}
	snapshot := in.observed.Snapshots[name]
	snapshot.Folder = folder
	in.observed.Snapshots[name] = snapshot

	m := snapshot.Mark
	mustCompare := depth == state.Deep
	if m == nil {
		mustCompare = mustCompare || depth == state.Counted || in.query.Vet || isEmpty(folder) || in.canAfford(layers)
	} else if matches, err := in.matchesMark(name, folder, m, depth); err != nil {
		return err
	} else if !matches {
		in.condemn(name, nil)
		mustCompare = mustCompare || bundle.TotalSize(layers) <= smallLayer
	}
	if !mustCompare || !in.compare(ctx, name, folder, layers) {
		return nil
	}
	if in.query.Vet && in.Folder(m) != folder {
		return in.vet(name, folder)
	}
	return nil
}

func (in *inspector) canAfford(layers []ocispec.Descriptor) bool {
	size := bundle.TotalSize(layers)
	if size > in.readBudget {
		return false
	}
	in.readBudget -= size
	return true
}

func (in *inspector) matchesMark(name, folder string, m *state.Mark, depth state.Depth) (bool, error) {
	if depth == state.Ordinary {
		if m.Entries > in.budget {
			return !isEmpty(folder), nil
		}
		in.budget -= m.Entries
	}
	counted, err := takeCensus(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	in.vouchedFor[name] = true
	return counted == m.Census, err
}

// compare holds a folder to its layers, and reports whether that showed it to be sound.
func (in *inspector) compare(ctx context.Context, name, folder string, layers []ocispec.Descriptor) bool {
	wrong, err := wrongFiles(ctx, in.query.Layers, layers, folder)
	if err != nil {
		in.leaveUncompared(name, err)
		return false
	}
	in.vouchedFor[name] = true
	if len(wrong) > 0 {
		in.condemn(name, wrong)
	}
	return in.observed.Snapshots[name].Condition == state.Present
}

func (in *inspector) compareMounted(ctx context.Context, name string, where Location, layers []ocispec.Descriptor) error {
	if where.Mount == nil {
		in.leaveUncompared(name, ErrNoFolders)
		return nil
	}
	return where.Mount(func(folder string) error {
		in.compare(ctx, name, folder, layers)
		return nil
	})
}

func (in *inspector) vet(name, folder string) error {
	earned, err := in.NewMark(folder)
	snapshot := in.observed.Snapshots[name]
	snapshot.Vetted = earned
	in.observed.Snapshots[name] = snapshot
	return err
}

// inspectProgram looks that the image's program is not empty, where nothing better is known of its files.
func (in *inspector) inspectProgram(ctx context.Context, subject state.Subject, chain []string, where Location) {
	unvouched := func(name string) bool { return !in.vouchedFor[name] }
	if len(chain) < len(subject.Layers) || !slices.ContainsFunc(chain, unvouched) {
		return
	}
	resolved, err := bundle.Resolve(ctx, containerd.ContentDir(in.DataRoot), subject.Target(), state.HostPlatform())
	if err != nil || len(resolved.Entrypoint) == 0 || !path.IsAbs(resolved.Entrypoint[0]) {
		return
	}
	program := resolved.Entrypoint[0]
	for i, folder := range slices.Backward(where.Folders) {
		if folder == "" {
			return
		}
		info, err := rootfs.Root(folder).Stat(program)
		if err != nil {
			continue // it may be in a lower layer, or behind a link from one layer into another
		}
		if info.Mode().IsRegular() && info.Size() == 0 && unvouched(chain[i]) {
			in.condemn(chain[i], []string{program})
		}
		return
	}
	if len(chain) == 1 && subject.Pause {
		in.condemn(chain[0], []string{program})
	}
}

func (in *inspector) condemn(name string, wrong []string) {
	snapshot := in.observed.Snapshots[name]
	snapshot.Condition = state.Damaged
	snapshot.Wrong = wrong
	in.observed.Snapshots[name] = snapshot
}

func (in *inspector) leaveUncompared(name string, why error) {
	snapshot := in.observed.Snapshots[name]
	snapshot.Uncompared = why
	in.observed.Snapshots[name] = snapshot
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isEmpty(folder string) bool {
	f, err := os.Open(folder)
	if err != nil {
		return true
	}
	defer f.Close()
	names, _ := f.Readdirnames(1)
	return len(names) == 0
}
