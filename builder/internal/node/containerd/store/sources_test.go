//go:build linux

package store

import (
	"maps"
	"strings"
	"testing"
)

func TestSourceLabelsAreThoseOfAPull(t *testing.T) {
	const prefix = "containerd.io/distribution.source."
	got := map[string]string{prefix + "docker.io": "zoo/old"}
	addSourceLabels(got, []string{
		"docker.io/library/nginx:1", "docker.io/library/nginx@sha256:" + strings.Repeat("a", 64),
		"example.com:5000/team/app:2", "sha256:" + strings.Repeat("b", 64),
	})
	want := map[string]string{prefix + "docker.io": "library/nginx,zoo/old", prefix + "example.com": "team/app"}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
