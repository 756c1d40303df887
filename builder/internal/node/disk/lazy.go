//go:build linux

package disk

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// readAhead is how many blocks are loaded after the one that was asked for. Each load waits for the network.
const readAhead = 8

// maxLoadsAhead bounds the memory that reading ahead takes.
const maxLoadsAhead = 32

// Origin is a snapshot, as the blocks that it holds.
type Origin interface {
	// Has reports whether a block was ever written.
	Has(index int32) bool
	// Read fills block, which is [BlockSize] bytes long. Several goroutines call it at once.
	Read(ctx context.Context, index int32, block []byte) error
}

// Changes is what was done to a [Lazy] disk.
type Changes struct {
	// Changed lists the blocks that may differ from the origin's, in ascending order.
	Changed []int32
	// Loaded counts the blocks that were read from the origin.
	Loaded int
}

// lazyFile is a file, for FUSE to serve, that loads each block of its origin into a sparse file at its first use.
type lazyFile struct {
	fs.Inode
	origin Origin
	cache  *os.File
	// ctx ends all loading. The context of a request would end at any signal to the process that made it.
	ctx     context.Context //nolint:containedctx // see above
	ahead   chan struct{}
	buffers sync.Pool

	mu     sync.Mutex
	blocks map[int32]*lazyBlock
	// failed is the first error of a request. The kernel knows it only as an I/O error, and may not pass it on.
	failed error
}

type lazyBlock struct {
	// mu is held while the block loads.
	mu               sync.Mutex
	present, written bool
	// sum is that of the origin's block, if it was loaded.
	sum *[sha256.Size]byte
}

func newLazyFile(ctx context.Context, origin Origin, cache *os.File) *lazyFile {
	return &lazyFile{
		origin: origin, cache: cache, ctx: ctx,
		ahead:   make(chan struct{}, maxLoadsAhead),
		buffers: sync.Pool{New: func() any { return new([BlockSize]byte) }},
		blocks:  map[int32]*lazyBlock{},
	}
}

// block returns the state of a block, and whether this is the first time that it was asked for.
func (f *lazyFile) block(index int32) (*lazyBlock, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	b, known := f.blocks[index]
	if !known {
		b = &lazyBlock{present: !f.origin.Has(index)}
		f.blocks[index] = b
	}
	return b, !known
}

// load puts a block into the cache. The caller holds the block's lock.
func (f *lazyFile) load(index int32, b *lazyBlock) error {
	if b.present {
		return nil
	}
	buffer := f.buffers.Get().(*[BlockSize]byte)
	defer f.buffers.Put(buffer)
	if err := f.origin.Read(f.ctx, index, buffer[:]); err != nil {
		return err
	}
	if _, err := f.cache.WriteAt(buffer[:], int64(index)*BlockSize); err != nil {
		return err
	}
	sum := sha256.Sum256(buffer[:])
	b.present, b.sum = true, &sum
	return nil
}

// loadAhead starts to load the blocks that follow one, as far as there is room.
func (f *lazyFile) loadAhead(after int32) {
	for index := after + 1; index <= after+readAhead && f.origin.Has(index); index++ {
		b, first := f.block(index)
		if !first {
			continue
		}
		select {
		case f.ahead <- struct{}{}:
		default:
			return
		}
		go func() {
			defer func() { <-f.ahead }()
			b.mu.Lock()
			defer b.mu.Unlock()
			_ = f.load(index, b) // a request that needs the block tries again, and reports the failure
		}()
	}
}

// prepare loads the blocks that a request touches, but for those that a write replaces whole.
func (f *lazyFile) prepare(request Extent, isWrite bool) error {
	f.mu.Lock()
	failed := f.failed
	f.mu.Unlock()
	if failed != nil { // the build is lost, so no later request should wait for the network
		return failed
	}
	for index := int32(request.Offset / BlockSize); int64(index)*BlockSize < request.End(); index++ {
		b, first := f.block(index)
		if first && !isWrite {
			f.loadAhead(index)
		}
		start := int64(index) * BlockSize
		b.mu.Lock()
		if isWrite && request.Offset <= start && start+BlockSize <= request.End() {
			b.present = true
		}
		err := f.load(index, b)
		b.written = b.written || isWrite
		b.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *lazyFile) errno(err error) syscall.Errno {
	if err == nil {
		return fs.OK
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failed == nil {
		f.failed = err
	}
	return syscall.EIO
}

// changes must be called after the last request.
func (f *lazyFile) changes() (Changes, error) {
	if f.failed != nil {
		return Changes{}, f.failed
	}
	var changes Changes
	buffer := make([]byte, BlockSize)
	for _, index := range slices.Sorted(maps.Keys(f.blocks)) {
		b := f.blocks[index]
		b.mu.Lock() // it may still be loading ahead
		written, sum := b.written, b.sum
		b.mu.Unlock()
		if sum != nil {
			changes.Loaded++
		}
		if written && sum != nil {
			if _, err := f.cache.ReadAt(buffer, int64(index)*BlockSize); err != nil {
				return Changes{}, fmt.Errorf("reading block %d back: %w", index, err)
			}
			written = sha256.Sum256(buffer) != *sum
		}
		if written {
			changes.Changed = append(changes.Changed, index)
		}
	}
	return changes, nil
}

func (f *lazyFile) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(f.cache.Fd()), &stat)
	out.Mode, out.Size = 0o600, uint64(stat.Size)
	return f.errno(err)
}

func (f *lazyFile) Setattr(ctx context.Context, handle fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	if size, ok := in.GetSize(); ok {
		if err := f.cache.Truncate(int64(size)); err != nil {
			return f.errno(err)
		}
	}
	return f.Getattr(ctx, handle, out)
}

func (f *lazyFile) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, 0, fs.OK
}

func (f *lazyFile) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	return fuse.ReadResultFd(f.cache.Fd(), offset, len(dest)), f.errno(f.prepare(Extent{offset, int64(len(dest))}, false))
}

func (f *lazyFile) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	if err := f.prepare(Extent{offset, int64(len(data))}, true); err != nil {
		return 0, f.errno(err)
	}
	n, err := f.cache.WriteAt(data, offset)
	return uint32(n), f.errno(err)
}

// Fsync does nothing, because the cache does not outlive the build.
func (f *lazyFile) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno { return fs.OK }
