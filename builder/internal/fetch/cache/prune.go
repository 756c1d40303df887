package cache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// Usage counts blobs and their bytes.
type Usage struct {
	Blobs int
	Bytes int64
}

// Prune removes the blobs that have not been used within unusedFor. If another process is using the cache, Prune calls waiting and
// then waits for it.
func Prune(ctx context.Context, dir string, unusedFor time.Duration, waiting func()) (removed, kept Usage, err error) {
	c := &Cache{Dir: bundle.Dir(dir), lock: newLock(filepath.Join(dir, lockName))}
	if _, err := os.Stat(c.lock.Path()); errors.Is(err, fs.ErrNotExist) {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			return removed, kept, fmt.Errorf("%q is not a prebake cache, so nothing was removed", dir)
		}
		return removed, kept, nil
	}
	if _, err := os.Stat(filepath.Join(dir, ocispec.ImageLayoutFile)); err == nil {
		return removed, kept, fmt.Errorf("%q is also an OCI layout, whose blobs would go too, so nothing was removed: give the cache a folder of its own", dir)
	}
	alone, err := c.lock.TryLock()
	if err == nil && !alone {
		waiting()
		_, err = c.lock.TryLockContext(ctx, 10*lockRetry)
	}
	if err != nil {
		return removed, kept, fmt.Errorf("locking the cache %q: %w", dir, lockError(err))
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
