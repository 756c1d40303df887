//go:build linux

package store

import (
	"context"
	"fmt"
	"maps"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Create makes a record, and reports false if the name is taken.
func (s *Store) Create(ctx context.Context, name string, r state.Record) (bool, error) {
	_, err := s.API.ImageService().Create(ctx, images.Image{Name: name, Target: r.Target, Labels: r.Labels})
	if errdefs.IsAlreadyExists(err) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("naming %q: %w", name, err)
	}
	return true, nil
}

// Put makes a record, or points an existing one at r's target and merges r's labels into its own.
func (s *Store) Put(ctx context.Context, name string, r state.Record) error {
	if created, err := s.Create(ctx, name, r); created || err != nil {
		return err
	}
	labels := map[string]string{}
	maps.Copy(labels, r.Labels)
	labels[state.ManagedLabel] = "" // CRI then takes the image in as a new one
	if _, err := s.API.ImageService().Update(ctx, images.Image{Name: name, Target: r.Target, Labels: labels}, append(labelPaths(labels), "target")...); err != nil {
		return fmt.Errorf("naming %q: %w", name, err)
	}
	return nil
}

// Label merges labels into a record, if that exists. An empty value removes its label.
func (s *Store) Label(ctx context.Context, name string, labels map[string]string) error {
	_, err := s.API.ImageService().Update(ctx, images.Image{Name: name, Labels: labels}, labelPaths(labels)...)
	if containerd.IgnoreNotFound(err) != nil {
		return fmt.Errorf("labelling %q: %w", name, err)
	}
	return nil
}

// Delete removes a record, if it exists.
func (s *Store) Delete(ctx context.Context, name string) error {
	return containerd.IgnoreNotFound(s.API.ImageService().Delete(ctx, name))
}
