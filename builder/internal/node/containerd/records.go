//go:build linux

package containerd

import (
	"context"
	"fmt"
	"maps"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
)

// Create makes a record, and reports false if the name is taken.
func (c *Client) Create(ctx context.Context, name string, r Record) (bool, error) {
	_, err := c.api.ImageService().Create(ctx, images.Image{Name: name, Target: r.Target, Labels: r.Labels})
	if errdefs.IsAlreadyExists(err) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("naming %q: %w", name, err)
	}
	return true, nil
}

// Put makes a record, or points an existing one at r's target and merges r's labels into its own.
func (c *Client) Put(ctx context.Context, name string, r Record) error {
	if created, err := c.Create(ctx, name, r); created || err != nil {
		return err
	}
	labels := map[string]string{}
	maps.Copy(labels, r.Labels)
	labels[managedLabel] = "" // CRI then takes the image in as a new one
	if _, err := c.api.ImageService().Update(ctx, images.Image{Name: name, Target: r.Target, Labels: labels}, append(labelPaths(labels), "target")...); err != nil {
		return fmt.Errorf("naming %q: %w", name, err)
	}
	return nil
}

// Label merges labels into a record, if that exists. An empty value removes its label.
func (c *Client) Label(ctx context.Context, name string, labels map[string]string) error {
	_, err := c.api.ImageService().Update(ctx, images.Image{Name: name, Labels: labels}, labelPaths(labels)...)
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("labelling %q: %w", name, err)
	}
	return nil
}

// Delete removes a record, if it exists.
func (c *Client) Delete(ctx context.Context, name string) error {
	return ignoreNotFound(c.api.ImageService().Delete(ctx, name))
}
