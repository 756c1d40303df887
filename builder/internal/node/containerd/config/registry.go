package config

import "path/filepath"

// RegistryHostsDirs returns the folders in which CRI looks for a registry's hosts.toml and certificates, in order.
func (c *Config) RegistryHostsDirs() []string {
	release := c.source.release
	plugin := criImages
	// In 1.x the registries are part of the one table for all of CRI.
	// https://github.com/containerd/containerd/blob/v1.7.32/pkg/cri/config/config.go
	if release.Major < 2 {
		plugin = c.criID()
	}
	d := &decoder{release: release}
	registry := d.table(c.merged.plugins.get(plugin), "registry")
	dirs := filepath.SplitList(d.text(registry, "config_path").text())
	// containerd 2.2 gave config_path a default: https://github.com/containerd/containerd/issues/12636
	if len(dirs) == 0 && release.AtLeast(2, 2, 0) && len(d.table(registry, "mirrors").names()) == 0 {
		return []string{"/etc/containerd/certs.d", "/etc/docker/certs.d"}
	}
	return dirs
}
