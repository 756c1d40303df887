//go:build linux

package containerd

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// PluginErrors returns the daemon's reasons for not loading each plugin whose full name contains all of words. The text
// is ready to append to an error.
func (c *Conn) PluginErrors(ctx context.Context, words ...string) string {
	list, err := c.API.IntrospectionService().Plugins(ctx)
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

// PluginExports returns the values that each loaded plugin of a type publishes, by the plugin's ID.
// The result is empty if the daemon does not answer.
func (c *Conn) PluginExports(ctx context.Context, pluginType string) map[string]map[string]string {
	exports := map[string]map[string]string{}
	list, _ := c.API.IntrospectionService().Plugins(ctx, fmt.Sprintf("type==%q", pluginType))
	for _, plugin := range list.GetPlugins() {
		if plugin.InitErr == nil {
			exports[plugin.ID] = plugin.Exports
		}
	}
	return exports
}
