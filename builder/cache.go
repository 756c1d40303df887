package builder

import (
	"context"
	"fmt"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/cache"
)

// PruneOptions are the options of [PruneCache].
type PruneOptions struct {
	Reporting
	// CacheDir is as in [FetchOptions].
	CacheDir string
	// UnusedFor keeps the blobs that were used more recently than this. The default keeps none.
	UnusedFor time.Duration
}

// PruneResult counts what [PruneCache] removed and kept.
type PruneResult struct {
	CacheDir     string `json:"cache_dir"`
	RemovedBlobs int    `json:"removed_blobs"`
	RemovedBytes int64  `json:"removed_bytes"`
	KeptBlobs    int    `json:"kept_blobs"`
	KeptBytes    int64  `json:"kept_bytes"`
}

// PruneCache removes downloads from the cache. It first waits for the runs that are using it.
func PruneCache(ctx context.Context, opts PruneOptions) (*PruneResult, error) {
	if opts.UnusedFor < 0 {
		return nil, fmt.Errorf("an age of %s is negative", opts.UnusedFor)
	}
	dir, err := cacheDirOr(opts.CacheDir)
	if err != nil {
		return nil, err
	}
	removed, kept, err := cache.Prune(ctx, dir, opts.UnusedFor, func() {
		opts.logger().Info("waiting for the runs that are using the cache")
	})
	if err != nil {
		return nil, err
	}
	return &PruneResult{CacheDir: dir, RemovedBlobs: removed.Blobs, RemovedBytes: removed.Bytes, KeptBlobs: kept.Blobs, KeptBytes: kept.Bytes}, nil
}
