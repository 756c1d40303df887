package provisioner

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/settings"
)

// fillsVolume reports whether the images go to a device, and not to the guest itself.
func (c *Config) fillsVolume() bool { return c.Device != "" }

// bundleCommand is the command of prebake that takes the bundle on the guest.
func (c *Config) bundleCommand() string {
	if c.fillsVolume() {
		return "volume"
	}
	return "install"
}

// volumeFlags are the settings as prebake volume takes them.
type volumeFlags struct {
	Device     string `mapstructure:"device" guest:"flag"`
	Layout     string `mapstructure:"layout" guest:"flag"`
	Containerd string `mapstructure:"containerd" guest:"flag"`
	Platform   string `mapstructure:"platform" guest:"flag"`
}

// commandFlags returns the settings that go to prebake on the guest.
func (c *Config) commandFlags() []string {
	if c.fillsVolume() {
		return guestFlags(volumeFlags{Device: c.Device, Layout: c.Layout, Containerd: c.Containerd, Platform: c.Platform})
	}
	return guestFlags(*c)
}

func (c *Config) checkVolume() error {
	if !c.fillsVolume() {
		if c.Layout != "" || c.Containerd != "" {
			return errors.New("layout and containerd are for a data volume: set device, or drop them")
		}
		return nil
	}
	errs := []error{builder.VolumeLayout(settings.Known(c.Layout)).Validate()}
	if device := settings.Known(c.Device); device != "" && !path.IsAbs(device) {
		errs = append(errs, fmt.Errorf("device %q must be a path on the guest, such as /dev/sdf", device))
	}
	if c.FetchOn == fetchOnGuest {
		errs = append(errs, errors.New(`a volume is filled from a bundle that the host makes: drop fetch_on = "guest", or drop device`))
	}
	for _, name := range c.bakeSettings() {
		errs = append(errs, fmt.Errorf("%s is for baking the guest, which device leaves as it is: drop one or the other", name))
	}
	return errors.Join(errs...)
}

// bakeSettings names the settings that are set, and mean nothing for a volume.
func (c *Config) bakeSettings() []string {
	var names []string
	for _, flag := range guestFlags(*c) {
		name, _, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		names = append(names, strings.ReplaceAll(name, "-", "_"))
	}
	if c.ReportFile != "" {
		names = append(names, "report_file")
	}
	if c.InventoryFile != "" {
		names = append(names, "inventory_file")
	}
	return slices.Compact(names)
}

// volumeSummary ends the output with what the volume holds and what was proved.
