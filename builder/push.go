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
	// Force allows a push that removes a platform from a tag, that replaces a tag which cannot be read,
	// or that separates an image from a signature or another attachment in the bundle.
	Force bool

	tuning registry.Tuning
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
	// Digest is the image's digest at the destination. It differs from SourceDigest if the registry rejected the original index,
	// because the bundle lacks the layers of some of its entries.
	Digest       string `json:"digest"`
	SourceDigest string `json:"source_digest"`
	// Attachments counts the signatures, attestations and SBOMs that went with it.
	Attachments int `json:"attachments,omitempty"`
}

// Push copies the images of a bundle to destination, which is "HOST[/PREFIX]". Each image keeps its repository's
// path and its tags. Blobs that the registry already has are not sent again, so a delta can be pushed after its base.
//
// Unless opts.Force is set, it refuses to remove a platform from a tag, or to separate an image from its signature.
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
	client := registry.New(registry.Options{Registries: settings.Registries, AWS: opts.AWS.identity(), Logger: opts.logger(), Tuning: opts.tuning})
	defer client.Close()
	digests, err := client.Push(ctx, registry.PushRequest{Bundle: &f.Bundle, Host: host, Targets: targets, Force: opts.Force, Progress: opts.meter("pushing")})
	if err != nil {
		return nil, err
	}
	result := &PushResult{Images: []PushedImage{}}
	for i, t := range targets {
		pushed := PushedImage{
			Source: t.Image.Source, Repository: host + "/" + t.Path, Tags: t.Tags,
			Digest: digests[i].String(), SourceDigest: t.Image.Target.Digest.String(), Attachments: len(t.Image.Attachments),
		}
		if pushed.Digest != pushed.SourceDigest {
			opts.logger().Warn(changedDigestWarning(pushed))
		}
		result.Images = append(result.Images, pushed)
	}
	return result, nil
}

func changedDigestWarning(pushed PushedImage) string {
	warning := fmt.Sprintf("the digest of %s changed from %s to %s, because the registry takes only some entries of its index",
		pushed.Repository, pushed.SourceDigest, pushed.Digest)
	if pushed.Attachments > 0 {
		warning += ". A signature of the old digest does not hold for the new digest"
	}
	return warning + ": fetch with --platform all to keep the digest"
}

// pushTargets returns where each image goes. It refuses two different images that would get the same repository and tag.
func pushTargets(d bundle.Description, prefix string) ([]registry.PushTarget, error) {
	var targets []registry.PushTarget
	var errs []error
	tagged := map[string]bundle.Image{}
	for _, image := range d.Images {
		tags := pushTags(image, d.PauseName)
		for _, repository := range slices.Sorted(maps.Keys(tags)) {
			t := registry.PushTarget{Image: image, Path: path.Join(prefix, repository), Tags: tags[repository]}
			for _, tag := range t.Tags {
				name := t.Path + ":" + tag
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

// pushTags returns the tags of each repository path. Aliases and the pause name are meant for nodes, so an image from a registry
// goes only to its own repository. An image from a file goes under all of its names.
func pushTags(entry bundle.Image, pauseName string) map[string][]string {
	own, err := image.ParseSource(entry.Source)
	local := err != nil || own.Local()
	tags := map[string][]string{}
	for _, name := range entry.Names {
		src, err := image.ParseName(name)
		if err != nil {
			continue // Opening the bundle has already checked every name.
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
