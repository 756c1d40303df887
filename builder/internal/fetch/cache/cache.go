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
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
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
	lock *flock.Flock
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
func Open(ctx context.Context, dir string) (*Cache, error) {
	c := &Cache{Dir: bundle.Dir(dir), lock: newLock(filepath.Join(dir, lockName))}
	err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o777)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		_, err = c.lock.TryRLockContext(ctx, lockRetry)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the cache %q: %w", dir, err)
	}
	return c, nil
}

func newLock(path string) *flock.Flock { return flock.New(path, flock.SetPermissions(0o666)) }

// Close leaves the cache. The last to leave clears what any run, even a killed one, left half done.
func (c *Cache) Close() error {
	if err := c.lock.Unlock(); err != nil {
		return err
	}
	if alone, _ := c.lock.TryLock(); alone {
		_ = os.RemoveAll(c.workDir()) // a read-only cache serves as well
	}
	return c.lock.Unlock()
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
		return nil, fmt.Errorf("writing to the cache: %w", err)
	}
	lock := newLock(filepath.Join(c.workDir(), d.Encoded()+".lock"))
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		return nil, err
	}
	return func() { _ = lock.Unlock() }, nil
}

// Create returns an empty file, to be given to [Cache.Commit] or [Cache.Discard].
func (c *Cache) Create() (*os.File, error) {
	if err := os.MkdirAll(c.workDir(), 0o777); err != nil {
		return nil, fmt.Errorf("writing to the cache: %w", err)
	}
	return os.OpenFile(filepath.Join(c.workDir(), rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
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
	return fmt.Errorf("writing to the cache: %w", err)
}

// Discard closes and removes a file that was not committed.
func (c *Cache) Discard(f *os.File) {
	_ = f.Close()
	_ = os.Remove(f.Name())
}

// Put stores data, whose digest the caller has checked.
func (c *Cache) Put(d digest.Digest, data []byte) error {
	f, err := c.Create()
	if err != nil {
		return err
	}
	if _, err := f.Write(data); err != nil {
		c.Discard(f)
		return fmt.Errorf("writing to the cache: %w", err)
	}
	return c.Commit(f, d)
}

// Usage counts blobs and their bytes.
type Usage struct {
	Blobs int
	Bytes int64
}

// Prune removes the blobs not used within unusedFor. It waits for those who use the cache, after calling waiting.
func Prune(ctx context.Context, dir string, unusedFor time.Duration, waiting func()) (removed, kept Usage, err error) {
	c := &Cache{Dir: bundle.Dir(dir), lock: newLock(filepath.Join(dir, lockName))}
	if _, err := os.Stat(c.lock.Path()); errors.Is(err, fs.ErrNotExist) {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			return removed, kept, fmt.Errorf("%q is not a prebake cache, so nothing was removed", dir)
		}
		return removed, kept, nil
	}
	alone, err := c.lock.TryLock()
	if err == nil && !alone {
		waiting()
		_, err = c.lock.TryLockContext(ctx, 10*lockRetry)
	}
	if err != nil {
		return removed, kept, fmt.Errorf("locking the cache %q: %w", dir, err)
	}
	defer c.lock.Close()
	names, err := fs.Glob(os.DirFS(dir), "blobs/*/*")
	for _, name := range names {
		d := digest.NewDigestFromEncoded(digest.Algorithm(path.Base(path.Dir(name))), path.Base(name))
		info, statErr := os.Lstat(c.Path(d))
		if statErr != nil || d.Validate() != nil {
			continue
		}
		count := &kept
		if unusedFor == 0 || time.Since(info.ModTime()) > unusedFor {
			if err := os.Remove(c.Path(d)); err != nil {
				return removed, kept, err
			}
			count = &removed
		}
		count.Blobs++
		count.Bytes += info.Size()
	}
	return removed, kept, errors.Join(err, os.RemoveAll(c.workDir()))
}
