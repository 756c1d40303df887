//go:build linux

package store

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/labels"
	"github.com/distribution/reference"
)

// addSourceLabels adds the labels by which a pull records the registries and repositories that have a blob.
// Peer-to-peer mirrors such as Spegel read them.
// https://github.com/containerd/containerd/blob/v2.4.2/core/remotes/docker/handler.go
func addSourceLabels(to map[string]string, names []string) {
	for _, name := range names {
		if named, err := reference.ParseNamed(name); err == nil {
			registry := url.URL{Host: reference.Domain(named)}
			addRepositories(to, labels.LabelDistributionSource+"."+registry.Hostname(), reference.Path(named))
		}
	}
}

// addRepositories merges a comma-separated list into a source label, unless that would make the label too long for containerd.
func addRepositories(to map[string]string, key, repositories string) {
	all := strings.FieldsFunc(to[key]+","+repositories, func(r rune) bool { return r == ',' })
	slices.Sort(all)
	if value := strings.Join(slices.Compact(all), ","); labels.Validate(key, value) == nil {
		to[key] = value
	}
}

// relabel gives a job's labels to a blob that containerd already has. It keeps the sources that earlier pulls recorded.
func (s *stager) relabel(ctx context.Context, job *blobJob) error {
	info, err := s.API.ContentStore().Info(ctx, job.desc.Digest)
	if err != nil {
		return err
	}
	merged := maps.Clone(job.labels)
	for key, repositories := range job.labels {
		if earlier := info.Labels[key]; earlier != "" && strings.HasPrefix(key, labels.LabelDistributionSource) {
			merged[key] = earlier
			addRepositories(merged, key, repositories)
		}
	}
	maps.DeleteFunc(merged, func(key, value string) bool { return info.Labels[key] == value })
	return s.label(ctx, job.desc, merged)
}
