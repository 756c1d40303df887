package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// RelockOptions are the options of [Relock].
type RelockOptions struct {
	// FetchOptions has the spec.
	FetchOptions
	// Previous is the lock to start from. It need not fit the spec. The default is the spec's Lock, if that has one.
	Previous *spec.Lock
	// Update are the sources whose tags are looked up again. Each must be one of the spec's.
	Update []string
	// UpdateAll looks up every source of the spec again.
	UpdateAll bool
	// KeepOthers keeps the entries of Previous for sources that the spec does not have.
	KeepOthers bool
}

// Relock is like [Lock], but moves only what it is told to. Every other source keeps the digest that the previous
// lock has for it, and one that is new is looked up.
func Relock(ctx context.Context, opts RelockOptions) (*LockResult, error) {
	previous := cmp.Or(opts.Previous, opts.Spec.Lock, &spec.Lock{})
	opts.Spec.Lock = nil
	moving, err := lockKeysOf(opts.Spec, opts.Update)
	if err != nil {
		return nil, err
	}
	opts.held = &spec.Lock{}
	for _, entry := range previous.Images {
		if !opts.UpdateAll && !slices.Contains(moving, entry.Source) {
			opts.held.Images = append(opts.held.Images, entry)
		}
	}

	result, err := Lock(ctx, opts.FetchOptions)
	if err != nil {
		return nil, err
	}
	for _, change := range previous.Changes(result.Lock) {
		if opts.KeepOthers && change.To == "" {
			result.Lock.Images = append(result.Lock.Images, spec.Locked{Source: change.Source, Digest: change.From})
		}
	}
	return result, nil
}

// lockKeysOf returns what a lock calls the sources of s that a user typed.
func lockKeysOf(s spec.Spec, typed []string) ([]string, error) {
	normal, err := s.Normalize()
	if err != nil {
		return nil, err
	}
	var known []string
	if !normal.Pause.Adopt {
		known = append(known, normal.LockKey(normal.Pause.Source))
	}
	for _, entry := range normal.Images {
		known = append(known, normal.LockKey(entry.Source))
	}
	var keys []string
	var errs []error
	for _, text := range typed {
		key, err := findLockKey(normal, known, text)
		if err == nil && s.IncludedLock.Digest(key) != "" {
			err = fmt.Errorf("updating %q: the lock of an included spec decides its digest: run `prebake lock` for that spec", key)
		}
		keys = append(keys, key)
		errs = append(errs, err)
	}
	return keys, errors.Join(errs...)
}

func findLockKey(s spec.Spec, known []string, typed string) (string, error) {
	source, err := image.ParseSource(typed)
	if err != nil {
		return "", err
	}
	if source.Local() {
		source.Path = filepath.Clean(source.Path)
	}
	// A path may start at the working folder, or be copied from the lock.
	for _, key := range []string{s.LockKey(source.String()), filepath.ToSlash(source.String())} {
		if slices.Contains(known, key) {
			return key, nil
		}
	}
	remedy := input.Suggest(source.String(), known, "name one of its sources")
	for _, key := range known {
		if strings.HasPrefix(key, source.Repository+":") {
			remedy = fmt.Sprintf("did you mean %q?", key)
		}
	}
	return "", failure.NotFound.Mark(fmt.Errorf("updating %q: the spec has no such source: %s", source, remedy))
}
