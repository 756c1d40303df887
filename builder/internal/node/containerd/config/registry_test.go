package config

import (
	"strings"
	"testing"
)

func TestRegistryHostsDirs(t *testing.T) {
	const (
		oldTable = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".registry]\n"
		newTable = "version = 3\n[plugins.\"io.containerd.cri.v1.images\".registry]\n"
	)
	for _, c := range []struct{ release, config, want string }{
		{"1.7.32", "version = 2", ""},
		{"1.7.32", oldTable + `config_path = "/a:/b"`, "/a /b"},
		{"2.2.10", oldTable + `config_path = "/a"`, "/a"},
		{"2.2.10", newTable + `config_path = "/a"`, "/a"},
		{"2.2.10", "version = 3", "/etc/containerd/certs.d /etc/docker/certs.d"},
		{"2.2.10", newTable + `mirrors."docker.io".endpoint = ["https://mirror.example.com"]`, ""},
	} {
		root := newRoot(t, tree{"config.toml": c.config})
		loaded := must(Load(root, configDir+"/config.toml", must(ParseRelease(c.release))(t)))(t)
		if got := strings.Join(loaded.RegistryHostsDirs(), " "); got != c.want {
			t.Errorf("%s with %q: got %q, want %q", c.release, c.config, got, c.want)
		}
	}
}
