//go:generate packer-sdc mapstructure-to-hcl2 -type Config

package builder

import (
	"errors"
	"maps"
	"slices"

	prebake "github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/settings"
)

// Config is the builder's settings. The comment of each becomes its entry in docs/reference/packer.md.
type Config struct {
	Node            `mapstructure:",squash"`
	settings.Supply `mapstructure:",squash"`

	// The AMI to start from: its ID, or `ssm:` and the name of a parameter that holds the ID.
	SourceAMI string `mapstructure:"source_ami" required:"true"`
	// The name of the new AMI. It is not used if this bake exists already.
	AMIName string `mapstructure:"ami_name" required:"true"`
	// The AWS region. The default is `AWS_REGION`, or the profile's. The `aws_` settings give the credentials.
	Region string `mapstructure:"region"`
	// The ARN of the KMS key that encrypts the snapshots. The default is the source's key, or else the account's default.
	KMSKey string `mapstructure:"kms_key"`
	// Tags for the AMI and its snapshot, beside [prebake's own](../how-it-works/disks.md#an-ami).
	Tags map[string]string `mapstructure:"tags"`
	// The size of the baked volume, in GiB. The default is the source's, grown if the images need more.
	Size int `mapstructure:"size"`
	// For Bottlerocket, the containerd program that writes the data volume. The default is the one on `PATH`.
	Containerd string `mapstructure:"containerd"`
	// Show what would be created and roughly what it costs, create nothing, and then fail the build.
	DryRun bool `mapstructure:"dry_run"`
}

// Node has the settings for the root that the provisioner has too. The provisioner's Config describes them.
type Node struct {
	ContainerdConfig string   `mapstructure:"config"`
	Address          string   `mapstructure:"address"`
	Flavor           string   `mapstructure:"flavor"`
	Verify           string   `mapstructure:"verify"`
	NoGuard          bool     `mapstructure:"no_guard"`
	GuardPath        string   `mapstructure:"guard_path"`
	Group            string   `mapstructure:"group"`
	Prune            bool     `mapstructure:"prune"`
	MaxDisk          int      `mapstructure:"max_disk"`
	Snapshotter      []string `mapstructure:"snapshotter"`
	DockershimSocket bool     `mapstructure:"dockershim_socket"`
	GuestBinary      string   `mapstructure:"guest_binary"`
}

// options returns the library's options, without the values that Packer does not know yet.
func (c *Config) options() prebake.AMIOptions {
	known := settings.Known
	tags := maps.Clone(c.Tags)
	maps.DeleteFunc(tags, func(key, value string) bool { return settings.Unknown(key, value) })
	return prebake.AMIOptions{
		Source: c.SourceAMI, Name: c.AMIName, Size: int64(c.Size) << 30, Containerd: c.Containerd,
		CloudOptions: prebake.CloudOptions{KMSKey: known(c.KMSKey), Tags: tags},
		InstallOptions: prebake.InstallOptions{
			Node:   prebake.Node{Config: c.ContainerdConfig, Address: c.Address, Flavor: prebake.Flavor(known(c.Flavor))},
			Verify: prebake.VerifyMode(known(c.Verify)), NoGuard: c.NoGuard, GuardPath: known(c.GuardPath),
			Group: known(c.Group), Prune: c.Prune, MaxDisk: c.MaxDisk, DockershimSocket: c.DockershimSocket, DryRun: c.DryRun,
			Snapshotters: slices.DeleteFunc(slices.Clone(c.Snapshotter), func(name string) bool { return settings.Unknown(name) }),
			SHA256:       settings.ParseChecksum(c.BundleSHA256), NoTrust: c.NoTrust,
		},
	}
}

// validate returns every mistake. A value that is not yet known counts as good.
func (c *Config) validate() error {
	opts := c.options()
	if settings.Unknown(opts.Source) {
		opts.Source = "ami-0"
	}
	if settings.Unknown(opts.Name) {
		opts.Name = "not yet known"
	}
	_, err := c.LoadKnown(c.SupplyInput())
	return errors.Join(err, opts.Validate(), c.CheckSupply(false), settings.CheckFile("guest_binary", c.GuestBinary))
}
