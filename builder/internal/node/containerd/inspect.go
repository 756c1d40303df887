//go:build linux

package containerd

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
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const (
	// censusBudget is how many files an ordinary check counts, in all images together.
	censusBudget = 20_000
	// smallLayer is the compressed size up to which a layer is read just to name its damaged files.
	// An ordinary check also reads that much, in all, for the snapshots that have no mark.
	smallLayer = 16 << 20
)

var errNoFolders = errors.New("the snapshotter shows its files in no folder that can be read from here")

// inspector looks at the files behind containerd's records, and notes in observed those that are damaged.
type inspector struct {
	files
	observed *Observed
	query    Query
	// locate finds a chain's folders without relying on marks.
	locate func(ctx context.Context, chain []string, use func(location) error) error

	// What an ordinary check may still count, in files, and read, in compressed bytes.
	budget, readBudget int64
	// The depth at which each blob and snapshot has been looked at, as images share them.
	blobsDone     map[digest.Digest]Depth
	snapshotsDone map[string]Depth
	// vouchedFor are the snapshots whose every file was counted or compared.
	vouchedFor map[string]bool
}

func newInspector(observed *Observed, query Query, where files) *inspector {
	return &inspector{
		files:         where,
		observed:      observed,
		query:         query,
		budget:        censusBudget,
		readBudget:    smallLayer,
		blobsDone:     map[digest.Digest]Depth{},
		snapshotsDone: map[string]Depth{},
		vouchedFor:    map[string]bool{},
	}
}

func (in *inspector) inspect(ctx context.Context) error {
	for _, subject := range in.query.Images {
		for _, blob := range subject.Metadata() {
			in.inspectBlob(ctx, blob, Deep) // they are small, and one wrong byte stops every container
		}
		for _, layer := range subject.Layers {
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

func (in *inspector) inspectBlob(ctx context.Context, blob ocispec.Descriptor, depth Depth) {
	done, seen := in.blobsDone[blob.Digest]
	if seen && done >= depth {
		return
	}
	in.blobsDone[blob.Digest] = depth
	if in.observed.Blobs[blob.Digest] != Present {
		return
	}
	hash := depth == Deep || in.query.Suspect[blob.Digest]
	if !soundFile(ctx, ContentDir(in.dataRoot), blob, hash) {
		in.observed.Blobs[blob.Digest] = Damaged
	}
}

// soundFile reports whether a blob's file has its size and, with hash, its digest.
func soundFile(ctx context.Context, dir bundle.Dir, blob ocispec.Descriptor, hash bool) bool {
	info, err := os.Stat(dir.Path(blob.Digest))
	if err != nil || info.Size() != blob.Size {
		return false
	}
	return !hash || CheckBlob(ctx, dir, blob) == nil
}

// inspectChain looks at as many of an image's snapshots as containerd lists.
func (in *inspector) inspectChain(ctx context.Context, subject Subject) error {
	chain := ChainIDs(subject.Resolved)
	if gap := slices.IndexFunc(chain, in.isAbsent); gap >= 0 {
		chain = chain[:gap]
	}
	if subject.Depth < Deep {
		if marked, ok := in.markedLocation(chain); ok {
			return in.inspectFolders(ctx, subject, chain, marked)
		}
	}
	for len(chain) > 0 {
		err := in.locate(ctx, chain, func(where location) error {
			return in.inspectFolders(ctx, subject, chain, where)
		})
		top := chain[len(chain)-1]
		switch {
		case errors.Is(err, errFolderLost):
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
	return in.observed.Snapshots[name].Condition == Absent
}

// markedLocation returns the folders that a chain's marks name, if each has one and it is there.
func (in *inspector) markedLocation(chain []string) (location, bool) {
	where := location{cumulative: in.query.Snapshotter == "native"}
	for _, name := range chain {
		folder := in.folder(in.observed.Snapshots[name].mark)
		if !isFolder(folder) {
			return location{}, false
		}
		where.folders = append(where.folders, folder)
	}
	return where, true
}

func (in *inspector) inspectFolders(ctx context.Context, subject Subject, chain []string, where location) error {
	for i, name := range chain {
		done, seen := in.snapshotsDone[name]
		if seen && done >= subject.Depth {
			continue
		}
		layers := subject.Layers[i : i+1]
		if where.cumulative {
			layers = subject.Layers[:i+1]
		}
		isTop := i == len(chain)-1
		switch {
		case where.folders[i] != "":
			in.snapshotsDone[name] = subject.Depth
			if err := in.inspectFolder(ctx, name, where.folders[i], layers, subject.Depth); err != nil {
				return err
			}
		case isTop && subject.Depth == Deep:
			if err := in.compareMounted(ctx, name, where, layers); err != nil {
				return err
			}
		}
	}
	in.inspectProgram(ctx, subject, chain, where)
	return nil
}

func (in *inspector) inspectFolder(ctx context.Context, name, folder string, layers []ocispec.Descriptor, depth Depth) error {
	if !isFolder(folder) {
		in.condemn(name, nil)
		return nil
	}
	snapshot := in.observed.Snapshots[name]
	snapshot.Folder = folder
	in.observed.Snapshots[name] = snapshot

	m := snapshot.mark
	mustCompare := depth == Deep
	if m == nil {
		mustCompare = mustCompare || depth == Counted || in.query.Vet || isEmpty(folder) || in.canAfford(layers)
	} else if matches, err := in.matchesMark(name, folder, m, depth); err != nil {
		return err
	} else if !matches {
		in.condemn(name, nil)
		mustCompare = mustCompare || bundle.TotalSize(layers) <= smallLayer
	}
	if !mustCompare || !in.compare(ctx, name, folder, layers) {
		return nil
	}
	if in.query.Vet && in.folder(m) != folder {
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

func (in *inspector) matchesMark(name, folder string, m *mark, depth Depth) (bool, error) {
	if depth == Ordinary {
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
	return counted == m.census, err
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
	return in.observed.Snapshots[name].Condition == Present
}

func (in *inspector) compareMounted(ctx context.Context, name string, where location, layers []ocispec.Descriptor) error {
	if where.mount == nil {
		in.leaveUncompared(name, errNoFolders)
		return nil
	}
	return where.mount(func(folder string) error {
		in.compare(ctx, name, folder, layers)
		return nil
	})
}

func (in *inspector) vet(name, folder string) error {
	earned, err := in.newMark(folder)
	snapshot := in.observed.Snapshots[name]
	snapshot.vetted = earned
	in.observed.Snapshots[name] = snapshot
	return err
}

// inspectProgram looks that the image's program is not empty, where nothing better is known of its files.
func (in *inspector) inspectProgram(ctx context.Context, subject Subject, chain []string, where location) {
	unvouched := func(name string) bool { return !in.vouchedFor[name] }
	if len(chain) < len(subject.Layers) || !slices.ContainsFunc(chain, unvouched) {
		return
	}
	resolved, err := bundle.Resolve(ctx, ContentDir(in.dataRoot), subject.Target(), HostPlatform())
	if err != nil || len(resolved.Entrypoint) == 0 || !path.IsAbs(resolved.Entrypoint[0]) {
		return
	}
	program := resolved.Entrypoint[0]
	for i, folder := range slices.Backward(where.folders) {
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
	if len(chain) == 1 && subject.Sandbox {
		in.condemn(chain[0], []string{program})
	}
}

func (in *inspector) condemn(name string, wrong []string) {
	snapshot := in.observed.Snapshots[name]
	snapshot.Condition = Damaged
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
