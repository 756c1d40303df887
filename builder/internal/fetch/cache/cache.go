// Package cache keeps blobs by digest in a folder that several processes share.
//
// A blob's file gets its name only when it is complete. The file is not synced, so readers verify its digest. Each process that
// uses the cache holds a shared lock on the folder, and a process that deletes blobs holds an exclusive lock.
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
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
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
	// temporary is set if Close removes the folder.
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

// Open opens a cache, and creates it if needed. Only the user can read a new folder, because images may be private. A read-only
// cache serves the blobs that it has, even if it lacks the lock file.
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

// lockError marks an error as [failure.Locked] if the wait for a lock reached the caller's deadline.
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

// Close releases the cache. The last process to release it removes the unfinished files of all runs, including runs that were
// killed.
func (c *Cache) Close() error {
	if err := c.lock.Unlock(); err != nil {
		return err
	}
	if c.temporary {
		return os.RemoveAll(string(c.Dir))
	}
	alone, _ := c.lock.TryLock()
	if alone {
		_ = os.RemoveAll(c.workDir()) // This fails in a read-only cache, which does no harm.
	}
	return c.lock.Unlock()
}

// SpoolDir returns the folder in which to decompress an archive. That is inside the cache, whose disk has room for images. If the
// cache is read-only, it returns "", which means the temporary folder.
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

// Replace logs that a cached blob is damaged, and calls download to replace it.
func (c *Cache) Replace(d digest.Digest, download func() error) error {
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
	_ = os.Chtimes(c.Path(d), now, now) // If this fails, the blob is only pruned too early.
}

// Claim waits until no other process is downloading a blob. Other processes then wait for that blob until release is called.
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

// Commit closes f and stores it as the blob d. The caller must have verified the digest.
func (c *Cache) Commit(f *os.File, d digest.Digest) error {
	err := errors.Join(f.Close(), os.MkdirAll(filepath.Dir(c.Path(d)), 0o777))
	if err == nil {
		err = os.Rename(f.Name(), c.Path(d))
	}
	if err == nil {
		return nil
	}
	c.Discard(f)
	// Windows will not replace a file that is open. That file is then the same blob, which another process has just stored.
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

// Put stores data as the blob d. The caller must have verified the digest. If the cache already has the blob, nothing is written.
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
