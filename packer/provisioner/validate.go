package provisioner

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/overwrite"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/guest"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/settings"
)

var (
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// validate returns every mistake. A value that is not yet known counts as set, and is not looked into.
func (c *Config) validate() error {
	packersdk.LogSecretFilter.Set(settings.Known(c.BecomePassword))
	known, err := c.LoadKnown(c.supply().SupplyInput(c.platforms()...))
	return errors.Join(
		err,
		c.checkNode(),
		c.checkVolume(),
		c.supply().CheckSupply(len(c.platforms()) > 0 && !c.fillsVolume()), // a volume takes one of a bundle's platforms
		c.checkFetchOn(known),
		c.checkGuest(),
		c.checkReportFiles(known),
	)
}

// checkNode finds now what prebake on the guest would refuse only after a machine has been launched.
func (c *Config) checkNode() error {
	opts := builder.InstallOptions{
		Node:      builder.Node{Root: c.Root, Flavor: builder.Flavor(settings.Known(c.Flavor))},
		Disk:      c.Disk,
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

func (c *Config) checkGuest() error {
	errs := []error{settings.CheckFile("guest_binary", c.GuestBinary)}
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
	if c.Disk != "" && c.ReportFile+c.InventoryFile != "" {
		return errors.New("report_file and inventory_file cannot be read from a disk: drop them")
	}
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

func (c *Config) platforms() []string {
	if c.Platform == "" {
		return nil
	}
	return []string{c.Platform}
}
