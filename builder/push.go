package builder

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/request"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// PushOptions are the options of [Push].
type PushOptions struct {
	Reporting
	// Registries says how to reach the destination, if it needs settings.
	Registries []spec.Registry
	AWS        AWSCredentials
	// SHA256 refuses a file with any other checksum.
	SHA256 string
	// Trust refuses a bundle unless the signatures that it carries meet these rules. [spec.LoadTrust] reads them.
	Trust []spec.TrustRule
	// NoTrust takes a bundle that records signers with neither Trust nor SHA256. Without it, such a bundle is refused.
	NoTrust bool
}

// PushResult says where the images of a bundle now are.
type PushResult struct {
	Images []PushedImage `json:"images"`
}

// PushedImage is an image in one repository of the destination.
type PushedImage struct {
	Source string `json:"source"`
	// Repository is the full name at the destination.
	Repository string   `json:"repository"`
	Tags       []string `json:"tags"`
	// Digest is the one at the destination. It differs from SourceDigest if the registry
	// refused the original index, because the bundle lacks the layers of some of its entries.
	Digest       string `json:"digest"`
	SourceDigest string `json:"source_digest"`
	// Attachments counts the signatures, attestations and SBOMs that went with it.
	Attachments int `json:"attachments,omitempty"`
}

// Push copies the images of a bundle to destination, which is "HOST[/PREFIX]". Each keeps its repository's
// path and its tags. What the registry already has is not sent again, so a delta will do where its base was pushed.
func Push(ctx context.Context, path, destination string, opts PushOptions) (*PushResult, error) {
	host, prefix, hostErr := image.ParseRegistry(destination)
	settings, settingsErr := spec.Spec{Registries: opts.Registries}.Normalize()
	check, trustErr := request.Terms{Trust: opts.Trust, SHA256: opts.SHA256, NoTrust: opts.NoTrust}.Load(opts.logger())
	if err := errors.Join(hostErr, settingsErr, trustErr, opts.AWS.Validate()); err != nil {
		return nil, err
	}
	f, err := bundle.Open(ctx, path, bundle.OpenOptions{SHA256: opts.SHA256})
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if _, err := check(ctx, &f.Bundle); err != nil {
		return nil, err
	}
	targets, err := pushTargets(f.Description, prefix)
	if err != nil {
		return nil, err
	}
	client := registry.New(registry.Options{Registries: settings.Registries, AWS: opts.AWS.identity(), Logger: opts.logger()})
	defer client.Close()
	pusher, err := client.Pusher(ctx, &f.Bundle, host, opts.meter("pushing"))
	if err != nil {
		return nil, err
	}
	result := &PushResult{Images: []PushedImage{}}
	for _, t := range targets {
		pushed := PushedImage{Source: t.image.Source, Repository: host + "/" + t.path, Tags: t.tags, SourceDigest: t.image.Target.Digest.String()}
		d, err := pusher.Push(ctx, t.image.Target, t.path, t.tags)
		if err != nil {
			return nil, fmt.Errorf("pushing %q to %q: %w", pushed.Source, pushed.Repository, err)
		}
		pushed.Digest = d.String()
		if pushed.Digest != pushed.SourceDigest {
			opts.logger().Warn(fmt.Sprintf("the digest of %s changed from %s to %s: the registry refuses some entries of its index, as it may those whose layers the bundle lacks",
				pushed.Repository, pushed.SourceDigest, pushed.Digest))
		}
		pushed.Attachments, err = pushAttachments(ctx, pusher, t, pushed, opts.logger())
		if err != nil {
			return nil, err
		}
		result.Images = append(result.Images, pushed)
	}
	return result, nil
}

type pushTarget struct {
	image bundle.Image
	path  string
	tags  []string
}

// pushTargets refuses, before anything is sent, two images that differ only in their registry.
func pushTargets(d bundle.Description, prefix string) ([]pushTarget, error) {
	var targets []pushTarget
	var errs []error
	tagged := map[string]bundle.Image{}
	for _, image := range d.Images {
		tags := pushTags(image, d.PauseName)
		for _, repository := range slices.Sorted(maps.Keys(tags)) {
			t := pushTarget{image: image, path: path.Join(prefix, repository), tags: tags[repository]}
			for _, tag := range t.tags {
				name := t.path + ":" + tag
				if other, taken := tagged[name]; taken && other.Target.Digest != image.Target.Digest {
					errs = append(errs, fmt.Errorf("both %q and %q would be pushed as %q: put them in separate bundles, and give each a prefix", other.Source, image.Source, name))
				}
				tagged[name] = image
			}
			targets = append(targets, t)
		}
	}
	return targets, errors.Join(errs...)
}

// pushTags returns the tags of each repository path. Aliases and the pause name are for nodes, so an image
// from a registry goes only to its own repository. One from a file goes under all its names.
func pushTags(entry bundle.Image, pauseName string) map[string][]string {
	own, err := image.ParseSource(entry.Source)
	local := err != nil || own.Local()
	tags := map[string][]string{}
	for _, name := range entry.Names {
		src, err := image.ParseName(name)
		if err != nil {
			continue // a bundle that opens has no such name
		}
		forNodes := src.Repository != own.Repository
		if local {
			forNodes = name == pauseName && len(entry.Names) > 1
		}
		if forNodes {
			continue
		}
		list := append([]string{}, tags[src.RepositoryPath()]...)
		if src.Tag != "" && !slices.Contains(list, src.Tag) {
			list = append(list, src.Tag)
		}
		tags[src.RepositoryPath()] = list
	}
	return tags
}
