package settings

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Supply says where the provisioner or the builder gets its images: from a spec, or from a bundle.
type Supply struct {
	Spec `mapstructure:",squash"`

	// The provisioner's Config describes these settings.
	Digests      map[string]string `mapstructure:"digests"`
	Bundle       string            `mapstructure:"bundle"`
	BundleSHA256 string            `mapstructure:"bundle_sha256"`
	NoTrust      bool              `mapstructure:"no_trust"`
}

var checksumForm = regexp.MustCompile(`^\s*(?:sha256:)?([0-9a-fA-F]{64})(?:\s.*)?\s*$`)

// CheckSupply returns the mistakes in the settings of this struct. namesPlatform says whether the template chooses a platform to fetch.
func (s *Supply) CheckSupply(namesPlatform bool) error {
	errs := []error{s.checkDigests(), CheckFile("bundle", s.Bundle)}
	sum := Known(s.BundleSHA256)
	if sum != "" && ParseChecksum(sum) == "" {
		errs = append(errs, fmt.Errorf("bundle_sha256 %q must be 64 hex digits, as prebake fetch prints them", sum))
	}
	if sum != "" && s.Bundle == "" {
		errs = append(errs, errors.New("bundle_sha256 needs bundle"))
	}
	if s.NoTrust && (s.Bundle == "" || s.Trust != "" || len(s.CosignKey) > 0) {
		errs = append(errs, errors.New("no_trust is only for a bundle, and contradicts trust and cosign_key"))
	}
	if Known(s.Bundle) != "" && (namesPlatform || s.namesImages()) {
		errs = append(errs, errors.New("bundle says by itself what to bake: drop it, or drop the settings that name images, locks and platforms"))
	}
	return errors.Join(errs...)
}

// ParseChecksum returns the hex digits of a checksum, which may come straight from a file that sha256sum wrote, or "".
func ParseChecksum(text string) string {
	match := checksumForm.FindStringSubmatch(text)
	if match == nil {
		return ""
	}
	return strings.ToLower(match[1])
}

func (s *Supply) checkDigests() error {
	if len(s.Digests) > 0 && s.LockFile != "" {
		return errors.New("digests takes the place of lock_file: drop one or the other")
	}
	if len(s.Digests) > 0 && s.Locked {
		return errors.New("digests takes the place of a lock, so locked would check nothing here: set it on the data source")
	}
	return nil
}

// SupplyInput returns the settings as package spec takes them. A bundle says by itself what to bake, so it needs only the trust rules.
func (s *Supply) SupplyInput(platforms ...string) spec.Input {
	in := s.Input(platforms...)
	in.SettingsOnly = s.Bundle != ""
	return in
}

func (s *Supply) namesImages() bool {
	in := s.Input()
	namesPause := in.AdoptPause || in.PauseImage != "" || in.PauseName != ""
	namesOthers := in.File != "" || len(in.Images) > 0 || len(slices.Concat(in.Files, in.ImagesFrom, in.Manifests, in.ManifestsAll)) > 0
	namesDigests := in.LockFile != "" || in.RequireLock || len(s.Digests) > 0
	return namesPause || namesOthers || namesDigests
}

// CheckFile returns an error if a setting is known, and names no file.
func CheckFile(setting, name string) error {
	if Known(name) == "" {
		return nil
	}
	info, err := os.Stat(name)
	if err != nil {
		return fmt.Errorf("%s: %w", setting, err)
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s %q is not a file", setting, name)
	}
	return nil
}

// Load returns the whole spec or, for a build that has a bundle, the trust rules to take the bundle under.
func (s *Supply) Load(ctx context.Context, logger *slog.Logger, platforms ...string) (spec.Spec, error) {
	loaded, err := s.loadSpec(logger, platforms)
	if s.NoTrust {
		loaded.Trust = nil
	}
	if err != nil || s.NoTrust || s.Trust != "" || len(s.CosignKey) > 0 {
		return loaded, err
	}
	return withHandedOverTrust(ctx, loaded, s.Bundle)
}

func (s *Supply) loadSpec(logger *slog.Logger, platforms []string) (spec.Spec, error) {
	in := s.SupplyInput(platforms...)
	in.Logger = logger
	if len(s.Digests) == 0 {
		return spec.Load(in)
	}

	// The digests are the lock.
	in.IgnoreLock = true
	in.RequireLock = false
	unlocked, err := spec.Load(in)
	if err != nil {
		return spec.Spec{}, err
	}
	unlocked.Lock = &spec.Lock{}
	for source, digest := range s.Digests {
		unlocked.Lock.Images = append(unlocked.Lock.Images, spec.Locked{Source: source, Digest: digest})
	}
	locked, err := unlocked.Normalize()
	if err != nil {
		return spec.Spec{}, fmt.Errorf("digests must come from a data source that names the same images: %w", err)
	}
	return locked, nil
}
