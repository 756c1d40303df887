package registry

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	hostsconfig "github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/sirupsen/logrus"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// server is one place that serves the images of a registry: the registry itself, or one of its mirrors.
type server struct {
	image.Mirror
	// registry is the host in the names of the images.
	registry string
	// node is set if the server comes from containerd's hosts.toml.
	node *nodeSettings
}

// nodeSettings holds what hosts.toml says about one server.
type nodeSettings struct {
	tls    *tls.Config
	header http.Header
	// resolvesTags is false for a mirror that the node does not trust to say which digest a tag has.
	resolvesTags bool
	// fallsBackToHTTP is set for an http:// server that also has TLS settings. containerd tries HTTPS first there.
	fallsBackToHTTP bool
}

// ownServer returns the registry itself.
func ownServer(registry string) server {
	return server{Mirror: image.Mirror{Host: registry, APIRoot: image.DefaultAPIRoot}, registry: registry}
}

func (s server) isMirror() bool {
	return s.Host != s.registry || s.APIRoot != image.DefaultAPIRoot || s.Prefix != ""
}

func (s server) resolvesTags() bool { return s.node == nil || s.node.resolvesTags }

// servers returns where to pull a registry's images from, in order. The spec's mirrors come first.
// They are followed by the servers of the registry's hosts.toml or, if it has none, by the registry itself.
func (c *Client) servers(ctx context.Context, registry string) ([]server, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.serversOf[registry]; known != nil {
		return known, nil
	}
	var servers []server
	for _, stated := range c.settings(registry).Mirrors {
		mirror, err := image.ParseMirror(stated)
		if err != nil {
			return nil, err
		}
		servers = append(servers, server{Mirror: mirror, registry: registry})
	}
	dir, err := c.findHostsDir(registry)
	if err != nil {
		return nil, fmt.Errorf("looking for containerd's hosts.toml: %w", err)
	}
	last := []server{ownServer(registry)}
	if dir != "" {
		last, err = c.readHostsDir(ctx, dir, registry)
		if err != nil {
			return nil, fmt.Errorf("containerd's settings in %s: %w", dir, err)
		}
	}
	c.serversOf[registry] = append(servers, last...)
	return c.serversOf[registry], nil
}

// findHostsDir returns the folder with containerd's settings for a registry, or "" if there is none.
func (c *Client) findHostsDir(registry string) (string, error) {
	for _, root := range c.opts.HostsDirs {
		dir, err := hostsconfig.HostDirFromRoot(root)(registry)
		if !errdefs.IsNotFound(err) {
			return dir, err
		}
	}
	return "", nil
}

// readHostsDir has containerd's own package read a hosts.toml, or the certificates that lie in its folder.
func (c *Client) readHostsDir(ctx context.Context, dir, registry string) ([]server, error) {
	// The package only logs a file that it cannot parse, and goes on without it, as the daemon does.
	var complaints bytes.Buffer
	logger := &logrus.Logger{Out: &complaints, Formatter: new(logrus.TextFormatter), Level: logrus.ErrorLevel}
	tlsOf := map[*http.Client]*tls.Config{}
	hosts, err := hostsconfig.ConfigureHosts(log.WithLogger(ctx, logger.WithContext(ctx)), hostsconfig.HostOptions{
		HostDir: func(string) (string, error) { return dir, nil },
		UpdateClient: func(client *http.Client) error {
			if transport, ok := client.Transport.(*http.Transport); ok {
				tlsOf[client] = transport.TLSClientConfig
			}
			return nil
		},
	})(registry)
	if err != nil {
		return nil, err
	}
	if complaints.Len() > 0 {
		c.opts.Logger.Warn(fmt.Sprintf("containerd cannot parse %s/hosts.toml and ignores it, so this bake ignores it too", dir))
	}
	var servers []server
	for _, host := range hosts {
		if !host.Capabilities.Has(docker.HostCapabilityPull) && !host.Capabilities.Has(docker.HostCapabilityResolve) {
			continue
		}
		_, isUnwrapped := host.Client.Transport.(*http.Transport)
		servers = append(servers, server{Mirror: mirrorOf(host), registry: registry, node: &nodeSettings{
			tls:             tlsOf[host.Client],
			header:          host.Header,
			resolvesTags:    host.Capabilities.Has(docker.HostCapabilityResolve),
			fallsBackToHTTP: !isUnwrapped,
		}})
	}
	if len(servers) == 0 {
		return nil, fmt.Errorf("no host has the capability %q: add it, or install a bundle", "pull")
	}
	return servers, nil
}

// mirrorOf splits a host's path after "/v2/". What follows belongs to the repository's name, and so to a token's scope.
// Artifact Registry refuses any other scope: https://github.com/containerd/containerd/pull/13412
func mirrorOf(host docker.RegistryHost) image.Mirror {
	mirror := image.Mirror{Host: host.Host, APIRoot: strings.TrimSuffix(host.Path, "/") + "/", PlainHTTP: host.Scheme == "http"}
	if before, prefix, found := strings.Cut(mirror.APIRoot, image.DefaultAPIRoot); found {
		mirror.APIRoot, mirror.Prefix = before+image.DefaultAPIRoot, strings.TrimSuffix(prefix, "/")
	}
	if mirror.Host == dockerHubAPI {
		mirror.Host = dockerHub
	}
	return mirror
}
