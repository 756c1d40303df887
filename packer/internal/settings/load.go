package settings

import (
	"errors"
	"os"
	"slices"
	"strings"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
	"github.com/hashicorp/packer-plugin-sdk/template/config"
	"github.com/zclconf/go-cty/cty"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Decode fills target from what Packer gives a component, and reports whether that was legacy JSON.
// Only there is "{{" special: in HCL a user's text stays as it is.
func Decode[T any](target *T, raws []any) (legacy bool, err error) {
	legacy = !slices.ContainsFunc(raws, func(raw any) bool { _, hcl := raw.(cty.Value); return hcl })
	stated := statedSettings(raws)
	if err := config.Decode(target, &config.DecodeOpts{Interpolate: legacy}, raws...); err != nil {
		return legacy, err
	}
	return legacy, checkNotEmpty(target, stated)
}

// Unknown reports whether any of texts holds a value that Packer will know only later.
func Unknown(texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, "<unknown>") })
}

// Known returns text, or "" if it is [Unknown].
func Known(text string) string {
	if Unknown(text) {
		return ""
	}
	return text
}

func allKnown(texts []string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return Unknown(text) })
}

// Input returns the settings as package spec takes them, without what is not yet known.
func (s Spec) Input(platforms ...string) spec.Input {
	in := spec.Input{
		File:         Known(s.SpecFile),
		Files:        allKnown(s.SpecFiles),
		Discover:     !Unknown(append([]string{s.SpecFile}, s.SpecFiles...)...),
		IgnoreSpec:   s.NoSpec,
		LockFile:     Known(s.LockFile),
		IgnoreLock:   s.NoLock,
		RequireLock:  s.Locked,
		PauseImage:   Known(s.PauseImage),
		PauseName:    Known(s.PauseName),
		AdoptPause:   s.AdoptPause,
		ImagesFrom:   allKnown(s.ImagesFrom),
		Manifests:    allKnown(s.Manifests),
		ManifestsAll: allKnown(s.ManifestsAll),
		TrustFile:    Known(s.Trust),
		CosignKeys:   allKnown(s.CosignKey),
		Platforms:    allKnown(platforms),
	}
	for _, source := range allKnown(s.Images) {
		in.Images = append(in.Images, spec.Image{Source: source})
	}
	for _, i := range s.Image {
		if !Unknown(i.Source) {
			in.Images = append(in.Images, i.known())
		}
	}
	for _, host := range allKnown(s.PlainHTTP) {
		in.Registries = append(in.Registries, spec.Registry{Host: host, PlainHTTP: true})
	}
	for _, r := range s.Registry {
		// Its settings are checked against each other, so it is all or nothing.
		if !Unknown(r.Host, r.CAFile, r.CertFile, r.KeyFile, r.Proxy, r.AWSProfile, r.AWSRoleARN, r.AWSExternalID) {
			r.Mirrors = allKnown(r.Mirrors)
			in.Registries = append(in.Registries, spec.Registry(r))
		}
	}
	return in
}

// Validate returns the mistakes that [Spec.LoadKnown] finds in the settings.
func (s Spec) Validate(platforms ...string) error {
	_, err := s.LoadKnown(s.Input(platforms...))
	return err
}

// LoadKnown returns the spec as far as it is known, and every mistake that shows without a network. It hides the secrets
// from the log. It does not check that a lock fits: a list that is not yet known looks like an empty one.
func (s Spec) LoadKnown(in spec.Input) (spec.Spec, error) {
	packersdk.LogSecretFilter.Set(Known(s.AWSSecretAccessKey), Known(s.AWSSessionToken))
	in.IgnoreLock = true
	in.RequireLock = false
	var errs []error
	if slices.Contains(in.ImagesFrom, "-") {
		errs = append(errs, errors.New(`images_from cannot be "-": a plugin has no standard input`))
		in.ImagesFrom = slices.DeleteFunc(slices.Clone(in.ImagesFrom), func(name string) bool { return name == "-" })
	}
	loaded, err := spec.Load(in)
	errs = append(errs, err, builder.ValidateTrust(loaded.Trust))
	if in.LockFile != "" {
		_, err = spec.ReadLock(in.LockFile)
		errs = append(errs, err)
	}
	if s.Locked && s.LockFile == "" && err == nil && in.Discover {
		errs = append(errs, requireLock(loaded.LockFile))
	}
	if s.NoLock && s.LockFile != "" {
		errs = append(errs, errors.New("no_lock leaves no use for lock_file: drop one or the other"))
	}
	if s.NoLock && s.Locked {
		errs = append(errs, errors.New("no_lock contradicts locked: drop one or the other"))
	}
	if s.NoSpec && (s.SpecFile != "" || len(s.SpecFiles) > 0) {
		errs = append(errs, errors.New("no_spec contradicts spec_file: drop one or the other"))
	}
	return loaded, errors.Join(append(errs, s.FetchOptions(spec.Spec{}).Validate())...)
}

func requireLock(file string) error {
	if _, err := os.Stat(file); err != nil {
		return errors.New("locked: a lock is required, and there is none: run `prebake lock`, and keep its file beside spec_file or name it in lock_file")
	}
	return nil
}

// FetchOptions returns the options that fetch what was loaded.
func (s Spec) FetchOptions(loaded spec.Spec) builder.FetchOptions {
	return builder.FetchOptions{Spec: loaded, CacheDir: s.CacheDir, Concurrency: s.Concurrency, FirstByteTimeout: s.FirstByteTimeout, AWS: builder.AWSCredentials{
		AccessKeyID: s.AWSAccessKeyID, SecretAccessKey: s.AWSSecretAccessKey, SessionToken: s.AWSSessionToken, Profile: s.AWSProfile,
	}}
}
