package builder

import (
	"context"
	"errors"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch"
)

// settle checks the options, and fills in their defaults.
func (o FetchOptions) settle() (fetch.Options, error) {
	if err := o.Validate(); err != nil {
		return fetch.Options{}, err
	}
	normal, err := o.Spec.Normalize()
	if err != nil {
		return fetch.Options{}, err
	}
	if o.held != nil {
		normal.Lock = o.held
	}
	cacheDir, err := o.cacheDir()
	if err != nil {
		return fetch.Options{}, err
	}
	return fetch.Options{
		Spec:             normal,
		CacheDir:         cacheDir,
		HostsDirs:        o.hostsDirs,
		AWS:              o.AWS.identity(),
		Connections:      o.Concurrency,
		FirstByteTimeout: o.FirstByteTimeout,
		Locking:          o.held != nil,
		Referrers:        o.Referrers,
		Logger:           o.logger(),
		Tuning:           o.tuning,
	}, nil
}

func (o FetchOptions) cacheDir() (string, error) {
	if o.NoCache {
		return "", nil
	}
	return cacheDirOr(o.CacheDir)
}

// settleWithoutFile is like [FetchOptions.settle], for work that writes no bundle. It refuses the options that shape one.
func (o FetchOptions) settleWithoutFile() (fetch.Options, error) {
	if o.Since != "" || o.Referrers {
		return fetch.Options{}, errors.New("the options Since and Referrers are for a bundle, which only Fetch and FetchTo write: leave them unset")
	}
	return o.settle()
}

// resolveSpec finds what the sources mean, and downloads no layer. The caller must close the plan.
func resolveSpec(ctx context.Context, opts FetchOptions) (*fetch.Plan, error) {
	settled, err := opts.settleWithoutFile()
	if err != nil {
		return nil, err
	}
	return fetch.Resolve(ctx, settled)
}

// openRemote returns a bundle whose layers can be read while they arrive, or from held if that is not nil and has them.
// done stops what is still running and releases the cache.
func openRemote(ctx context.Context, opts FetchOptions, held bundle.Held) (b *bundle.Bundle, done func() error, err error) {
	settled, err := opts.settleWithoutFile()
	if err != nil {
		return nil, nil, err
	}
	run, err := fetch.Start(ctx, fetch.StartOptions{Options: settled, Held: held, Progress: opts.meter("downloading")})
	if err != nil {
		return nil, nil, err
	}
	b = new(*run.Bundle)
	if len(settled.Spec.Trust) > 0 {
		b.Blobs = bundle.VerifiedFirst(b.Blobs)
	}
	return b, run.Close, nil
}
