//go:generate packer-sdc mapstructure-to-hcl2 -type Config
//go:generate go run -trimpath ../internal/refdoc

package provisioner

import (
	"cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/settings"
)

// Config is the provisioner's settings. The comment of each becomes its entry in docs/reference/packer.md.
// One with the tag guest:"flag" goes to prebake on the guest as the flag of its name.
type Config struct {
	settings.Spec `mapstructure:",squash"`

	// The digest of each source, from the data source. It takes the place of a lock file.
	Digests map[string]string `mapstructure:"digests"`
	// The platform of the images, such as `linux/arm64`. The default is the guest's, whatever `spec_file` says.
	Platform string `mapstructure:"platform"`
	// A file from `prebake fetch`, to bake with no network. It excludes every other way of saying what to bake.
	Bundle string `mapstructure:"bundle"`
	// The SHA-256 that `bundle` must have.
	BundleSHA256 string `mapstructure:"bundle_sha256"`
	// Take a `bundle` that records signers with neither a trust rule nor `bundle_sha256`, and check no signature.
	NoTrust bool `mapstructure:"no_trust"`
	// Who downloads the images: `host` (the default) or `guest`.
	FetchOn string `mapstructure:"fetch_on"`
	// With `fetch_on = "guest"`, lend it the host's Docker credentials for the registries that it needs.
	ForwardDockerCredentials bool `mapstructure:"forward_docker_credentials"`

	// containerd's config file on the guest. The default is the one that `containerd.service` uses.
	ContainerdConfig string `mapstructure:"config" guest:"flag"`
	// containerd's socket on the guest. The default comes from its config.
	Address string `mapstructure:"address" guest:"flag"`
	// Bake a tree that is mounted at this folder of the guest, as with `amazon-ebssurrogate`, not the guest itself.
	Root string `mapstructure:"root" guest:"flag"`
	// Bake a raw [disk image](../how-it-works/disks.md#a-disk-image) at this path of the guest, not the guest itself.
	Disk string `mapstructure:"disk" guest:"flag"`
	// The kind of node: `auto` (the default), `al2023`, `al2`, `ubuntu-eks` or `generic`.
	Flavor string `mapstructure:"flavor" guest:"flag"`
	// What to prove: `containers`, `sandbox`, `image`, `none`, or `auto` (the default), which starts a sandbox wherever one can start.
	Verify string `mapstructure:"verify" guest:"flag"`
	// Leave out the systemd units that restore lost images.
	NoGuard bool `mapstructure:"no_guard" guest:"flag"`
	// Where the guard's program goes, for a guest whose `/usr` is read-only. The default is `/usr/local/bin/prebake`.
	GuardPath string `mapstructure:"guard_path" guest:"flag"`
	// Replace only the images of this group, and keep those of earlier bakes. The default is `default`.
	Group string `mapstructure:"group" guest:"flag"`
	// Allow the bake to replace all of its group's applications with images of other repositories.
	Prune bool `mapstructure:"prune" guest:"flag"`
	// How full the bake may leave a disk, in percent. Raise it if nodes launch with a larger volume than the builder has. The default is 85.
	MaxDisk int `mapstructure:"max_disk" guest:"flag"`
	// The snapshotters to unpack into, such as `["soci"]` for a node that switches to it at boot.
	Snapshotter []string `mapstructure:"snapshotter" guest:"flag"`
	// Make `/var/run/dockershim.sock` a link to containerd's socket after every boot.
	DockershimSocket bool `mapstructure:"dockershim_socket" guest:"flag"`
	// Show the config's diff and the planned imports, change nothing, and then fail the build, so that Packer makes no unbaked image.
	DryRun bool `mapstructure:"dry_run" guest:"flag"`
	// A file on the host to save the node's receipt in. Give each source its own, with `${source.name}`.
	ReportFile string `mapstructure:"report_file"`
	// A file on the host to save the node's [inventory](trust.md#inventory) in, as CycloneDX. Give each source its own.
	InventoryFile string `mapstructure:"inventory_file"`

	// A blank block device of the guest, as with `amazon-ebsvolume`. It becomes a [data volume](../guides/data-volume.md), and the guest is not baked.
	Device string `mapstructure:"device"`
	// With `device`, the kind of disk: `bottlerocket` (the default) or `containerd`.
	Layout string `mapstructure:"layout"`
	// With `device`, the guest's containerd program that writes the store. The default is the one on its `PATH`.
	Containerd string `mapstructure:"containerd"`

	// What to put before a command to run it as root, such as `doas`. It is shell text.
	// The default is `sudo -n`. A login that is root already needs none, and uses none.
	BecomeCommand string `mapstructure:"become_command"`
	// A password for sudo, sent on standard input. The default `become_command` is then `sudo -S -p ''`.
	BecomePassword string `mapstructure:"become_password"`
	// An existing folder of the guest in which to make the temporary folder for uploads. The default is
	// the first of `/var/lib`, `/usr/local`, `/opt` and `/var/tmp` that has room and can run programs.
	StagingDir string `mapstructure:"staging_dir"`
	// A file on the host: the Linux `prebake` program for the guest. The default is the one in the plugin.
	GuestBinary string `mapstructure:"guest_binary"`
	// Environment variables for `prebake` on the guest, such as `HTTPS_PROXY`. They never touch its disk.
	GuestEnvironment map[string]string `mapstructure:"guest_environment"`
}

// The values of fetch_on.
const (
	fetchOnHost  = "host"
	fetchOnGuest = "guest"
)

func (c *Config) supply() *settings.Supply {
	return &settings.Supply{Spec: c.Spec, Digests: c.Digests, Bundle: c.Bundle, BundleSHA256: c.BundleSHA256, NoTrust: c.NoTrust}
}

func (c *Config) wantsReport() bool {
	return !c.DryRun && cmp.Or(c.ReportFile, c.InventoryFile) != ""
}
