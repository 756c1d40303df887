//go:build linux

package containerd

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

const snapshotterPlugin = "io.containerd.snapshotter.v1"

// pluginErrors returns the daemon's reasons for not loading the plugins whose type or ID is or contains
// each of words, ready to append to an error.
func (c *Client) pluginErrors(ctx context.Context, words ...string) string {
	list, err := c.api.IntrospectionService().Plugins(ctx)
	if err != nil {
		return ""
	}
	var reasons strings.Builder
	for _, p := range list.Plugins {
		name := p.Type + "." + p.ID
		lacks := func(word string) bool { return !strings.Contains(name, word) }
		if p.InitErr != nil && !slices.ContainsFunc(words, lacks) {
			fmt.Fprintf(&reasons, "; containerd says of %s: %s", name, p.InitErr.Message)
		}
	}
	return reasons.String()
}

// canRebase reports whether a snapshotter lets a layer be unpacked before its parent.
func (c *Client) canRebase(ctx context.Context, snapshotter string) bool {
	capabilities, err := c.api.GetSnapshotterCapabilities(ctx, snapshotter)
	return err == nil && slices.Contains(capabilities, "rebase")
}

// CheckSnapshotter returns an error unless the daemon has a snapshotter, and that answers.
func (c *Client) CheckSnapshotter(ctx context.Context, snapshotter string) error {
	return c.withView(ctx, snapshotter, []string{""}, func(location) error { return nil })
}

// SnapshotterFolder returns our path to a folder on the disk that a snapshotter unpacks to, which need not
// exist any more. It returns "" if the snapshotter shows none.
func (c *Client) SnapshotterFolder(ctx context.Context, snapshotter string) string {
	folder := ""
	_ = c.withView(ctx, snapshotter, []string{""}, func(where location) error { // unpacking meets the same error, and may mend it
		folder = where.folders[0]
		return nil
	})
	return folder
}
