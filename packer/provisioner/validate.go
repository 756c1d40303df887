package provisioner

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/overwrite"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/guest"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/settings"
)

var (
	checksumForm = regexp.MustCompile(`^\s*(?:sha256:)?([0-9a-fA-F]{64})(?:\s.*)?\s*$`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// validate returns every mistake. A value that is not yet known counts as set, and is not looked into.
func (c *Config) validate() error {
	packersdk.LogSecretFilter.Set(settings.Known(c.BecomePassword))
	known, err := c.LoadKnown(c.input(c.platforms()...))
	return errors.Join(
		err,
		c.checkNode(),
		c.checkVolume(),
		c.checkBundle(),
		c.checkFetchOn(known),
		c.checkDigests(),
		c.checkGuest(),
		c.checkReportFiles(known),
	)
}

// checkNode finds now what prebake on the guest would refuse only after a machine has been launched.
func (c *Config) checkNode() error {
	opts := builder.InstallOptions{
		Node:      builder.Node{Flavor: builder.Flavor(settings.Known(c.Flavor))},
		Verify:    builder.VerifyMode(settings.Known(c.Verify)),
		Group:     settings.Known(c.Group),
		GuardPath: settings.Known(c.GuardPath),
		MaxDisk:   c.MaxDisk,
	}
	for _, name := range c.Snapshotter {
		if settings.Known(name) == name {
			opts.Snapshotters = append(opts.Snapshotters, name)
		}
	}
	return opts.Validate()
}

func (c *Config) checkBundle() error {
	errs := []error{checkFile("bundle", c.Bundle)}
	sum := settings.Known(c.BundleSHA256)
	if sum != "" && parseChecksum(sum) == "" {
		errs = append(errs, fmt.Errorf("bundle_sha256 %q must be 64 hex digits, as prebake fetch prints them", sum))
	}
	if sum != "" && c.Bundle == "" {
		errs = append(errs, errors.New("bundle_sha256 needs bundle"))
	}
	if c.NoTrust && (c.Bundle == "" || c.Trust != "" || len(c.CosignKey) > 0) {
		errs = append(errs, errors.New("no_trust is only for a bundle, and contradicts trust and cosign_key"))
	}
	if settings.Known(c.Bundle) != "" && c.namesImages() {
		errs = append(errs, errors.New("bundle says by itself what to bake: drop it, or drop the settings that name images, locks and platforms"))
	}
	return errors.Join(errs...)
}

// parseChecksum returns the hex digits of a checksum, which may come straight from a file that sha256sum wrote, or "".
func parseChecksum(text string) string {
	match := checksumForm.FindStringSubmatch(text)
	if match == nil {
		return ""
	}
	return strings.ToLower(match[1])
}

func (c *Config) checkFetchOn(known spec.Spec) error {
	switch side := settings.Known(c.FetchOn); side {
	case "", fetchOnHost:
		return nil
	case fetchOnGuest:
		if settings.Known(c.Bundle) != "" {
			return errors.New(`bundle leaves nothing to fetch: drop it, or drop fetch_on = "guest"`)
		}
		_, err := registryHosts(known)
		return err
	default:
		return fmt.Errorf("unknown fetch_on %q: use host or guest", side)
	}
}

func (c *Config) checkDigests() error {
	if len(c.Digests) > 0 && c.LockFile != "" {
		return errors.New("digests takes the place of lock_file: drop one or the other")
	}
	if len(c.Digests) > 0 && c.Locked {
		return errors.New("digests takes the place of a lock, so locked would check nothing here: set it on the data source")
	}
	return nil
}

func (c *Config) checkGuest() error {
	errs := []error{checkFile("guest_binary", c.GuestBinary)}
	for _, name := range slices.Sorted(maps.Keys(c.GuestEnvironment)) {
		if !variableName.MatchString(name) {
			errs = append(errs, fmt.Errorf("guest_environment: %q is not the name of a variable", name))
		}
	}
	if dir := settings.Known(c.StagingDir); dir != "" {
		if err := guest.CheckPath(dir); err != nil {
			errs = append(errs, fmt.Errorf("staging_dir %w", err))
		}
	}
	return errors.Join(errs...)
}

func (c *Config) checkReportFiles(known spec.Spec) error {
	inputs := append(known.Files(), known.LockFile, c.LockFile, c.Bundle, c.GuestBinary)
	if err := overwrite.Check(c.ReportFile, inputs); err != nil {
		return fmt.Errorf("report_file %q: %w", c.ReportFile, err)
	}
	if err := overwrite.Check(c.InventoryFile, inputs); err != nil {
		return fmt.Errorf("inventory_file %q: %w", c.InventoryFile, err)
	}
	if name := settings.Known(c.InventoryFile); name != "" && filepath.Clean(name) == filepath.Clean(c.ReportFile) {
		return errors.New("inventory_file would replace report_file: give each its own name")
	}
	return nil
}

// input returns the settings as package spec takes them. A bundle says by itself what to bake, so it needs only the trust rules.
func (c *Config) input(platforms ...string) spec.Input {
	in := c.Input(platforms...)
	in.SettingsOnly = c.Bundle != ""
	return in
}

func (c *Config) platforms() []string {
	if c.Platform == "" {
		return nil
	}
	return []string{c.Platform}
}

func (c *Config) namesImages() bool {
	in := c.Input(c.platforms()...)
	namesPause := in.AdoptPause || in.PauseImage != "" || in.PauseName != ""
	namesOthers := in.File != "" || len(in.Images) > 0 || len(slices.Concat(in.Files, in.ImagesFrom, in.Manifests, in.ManifestsAll)) > 0
	namesDigests := in.LockFile != "" || in.RequireLock || len(c.Digests) > 0
	namesPlatform := len(in.Platforms) > 0 && !c.fillsVolume() // a volume takes one of a bundle's
	return namesPause || namesOthers || namesDigests || namesPlatform
}

func checkFile(setting, name string) error {
	if settings.Known(name) == "" {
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
