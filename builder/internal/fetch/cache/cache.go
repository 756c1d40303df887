// Package cache keeps blobs by digest in a folder that several processes share.
//
// A blob gets its name only when it is whole, but is not synced, so readers check its digest.
// Each user holds a shared lock on the folder, and whatever deletes holds it alone.
package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
)

const (
	// lockName also marks a folder as a cache, so that pruning never empties another OCI layout.
	lockName  = "prebake-cache.lock"
	workName  = "prebake-partial"
	lockRetry = 25 * time.Millisecond
)

// Cache is an open cache.
type Cache struct {
	bundle.Dir
	lock   *flock.Flock
	logger *slog.Logger
	// temporary says that the folder goes at Close.
	temporary bool
}

// DefaultDir returns PREBAKE_CACHE_DIR, or else a folder in the user's cache.
func DefaultDir() (string, error) {
	if dir := os.Getenv("PREBAKE_CACHE_DIR"); dir != "" {
		return dir, nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("finding a folder for the cache: %w: name one with --cache-dir", err)
	}
	return filepath.Join(dir, "prebake"), nil
}

// Open opens a cache, and makes it if need be. A new folder is the user's alone, as images may be private.
// One that cannot be written to serves what it has, even if it lacks the lock file.
func Open(ctx context.Context, dir string, logger *slog.Logger) (*Cache, error) {
	c := &Cache{Dir: bundle.Dir(dir), lock: newLock(filepath.Join(dir, lockName)), logger: logger}
	if err := c.open(ctx); err != nil {
		return nil, failure.MarkFullDisk(fmt.Errorf("opening the cache %q: %w", dir, err))
	}
	return c, nil
}

// OpenTemporary makes a cache in the temporary folder, for one run.
func OpenTemporary(ctx context.Context, logger *slog.Logger) (*Cache, error) {
	dir, err := os.MkdirTemp("", "prebake-")
	if err != nil {
		return nil, failure.MarkFullDisk(fmt.Errorf("making a temporary folder: %w", err))
	}
	c, err := Open(ctx, dir, logger)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	c.temporary = true
	return c, nil
}

func (c *Cache) open(ctx context.Context) error {
	dir := string(c.Dir)
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o777); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	_, err := c.lock.TryRLockContext(ctx, lockRetry)
	if isReadOnly(err) {
		return nil
	}
	return lockError(err)
}

func newLock(path string) *flock.Flock { return flock.New(path, flock.SetPermissions(0o666)) }

// lockError marks a wait for a lock that ran into the caller's deadline.
func lockError(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return failure.Locked.Mark(fmt.Errorf("another run is using it: %w", err))
	}
	return err
}

func isReadOnly(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)
}

// WriteError explains a failure to write to the cache.
func WriteError(err error) error {
	if isReadOnly(err) {
		return fmt.Errorf("the cache lacks it, and cannot be written to: %w: name another with --cache-dir", err)
	}
	return failure.MarkFullDisk(fmt.Errorf("writing to the cache: %w", err))
}

// Close leaves the cache. The last to leave clears what any run, even a killed one, left half done.
func (c *Cache) Close() error {
	if err := c.lock.Unlock(); err != nil {
		return err
	}
	if c.temporary {
		return os.RemoveAll(string(c.Dir))
	}
	alone, _ := c.lock.TryLock()
	if alone {
		_ = os.RemoveAll(c.workDir()) // a read-only cache serves as well
	}
	return c.lock.Unlock()
}

// SpoolDir returns where to decompress an archive to: the cache, which is on a disk with room for images,
// or "" for the temporary folder if the cache cannot be written to.
func (c *Cache) SpoolDir() string {
	f, err := c.Create()
	if err != nil {
		return ""
	}
	c.Discard(f)
	return c.workDir()
}

// Get returns a blob of up to limit bytes. The error wraps [bundle.ErrCorrupt] if the cache has it, but damaged.
func (c *Cache) Get(d digest.Digest, limit int64) ([]byte, error) {
	if err := d.Validate(); err != nil {
		return nil, err
	}
	f, err := os.Open(c.Path(d))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, limit))
	if err != nil || d.Algorithm().FromBytes(data) != d {
		return nil, fmt.Errorf("the cache's copy of %s is %w", d, bundle.ErrCorrupt)
	}
	c.Touch(d)
	return data, nil
}

// Mend says that a blob is damaged, and calls download to replace it.
func (c *Cache) Mend(d digest.Digest, download func() error) error {
	c.logger.Warn(fmt.Sprintf("the cache's copy of %s is corrupt, so it is downloaded again", d))
	if err := download(); err != nil {
		return fmt.Errorf("the cache's copy of %s is corrupt, and downloading it again failed: %w", d, err)
	}
	return nil
}

func (c *Cache) workDir() string { return filepath.Join(string(c.Dir), workName) }

// Touch records that a blob was used, for [Prune].
func (c *Cache) Touch(d digest.Digest) {
	now := time.Now()
	_ = os.Chtimes(c.Path(d), now, now) // at worst the blob is pruned early
}

// Claim waits until no other process is downloading a blob, and keeps them waiting until release is called.
func (c *Cache) Claim(ctx context.Context, d digest.Digest) (release func(), err error) {
	if err := os.MkdirAll(c.workDir(), 0o777); err != nil {
		return nil, WriteError(err)
	}
	lock := newLock(filepath.Join(c.workDir(), d.Encoded()+".lock"))
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		return nil, WriteError(lockError(err))
	}
	return func() { _ = lock.Unlock() }, nil
}

// Create returns an empty file, to be given to [Cache.Commit] or [Cache.Discard].
func (c *Cache) Create() (*os.File, error) {
	if err := os.MkdirAll(c.workDir(), 0o777); err != nil {
		return nil, WriteError(err)
	}
	f, err := os.OpenFile(filepath.Join(c.workDir(), rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return nil, WriteError(err)
	}
	return f, nil
}

// Commit closes f, whose digest the caller has checked, and makes it that blob.
func (c *Cache) Commit(f *os.File, d digest.Digest) error {
	err := errors.Join(f.Close(), os.MkdirAll(filepath.Dir(c.Path(d)), 0o777))
	if err == nil {
		err = os.Rename(f.Name(), c.Path(d))
	}
	if err == nil {
		return nil
	}
	c.Discard(f)
	// Windows will not replace a file that is open. It is then this blob, which another has just stored.
	if _, statErr := os.Stat(c.Path(d)); statErr == nil && runtime.GOOS == "windows" {
		return nil
	}
	return WriteError(err)
}

// Discard closes and removes a file that was not committed.
func (c *Cache) Discard(f *os.File) {
	_ = f.Close()
	_ = os.Remove(f.Name())
}

// Put stores data, whose digest the caller has checked. If the cache has it already, it need not be writable.
func (c *Cache) Put(d digest.Digest, data []byte) error {
	if _, err := c.Get(d, int64(len(data))+1); err == nil {
		return nil
	}
	f, err := c.Create()
	if err != nil {
		return err
	}
	if _, err := f.Write(data); err != nil {
		c.Discard(f)
		return WriteError(err)
	}
	return c.Commit(f, d)
}
