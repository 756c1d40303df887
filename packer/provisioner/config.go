//go:generate packer-sdc mapstructure-to-hcl2 -type Config
//go:generate go run -trimpath ../internal/refdoc

package provisioner

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/guest"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/settings"
)

// Config is the provisioner's settings. The comment of each becomes its entry in docs/packer.md.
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
	// The kind of node: `auto` (the default), `al2023`, `al2`, `ubuntu-eks` or `generic`.
	Flavor string `mapstructure:"flavor" guest:"flag"`
	// What to prove: `sandbox`, `image`, `none`, or `auto` (the default), which starts a sandbox wherever one can start.
	Verify string `mapstructure:"verify" guest:"flag"`
	// Leave out the systemd units that restore lost images.
	NoGuard bool `mapstructure:"no_guard" guest:"flag"`
	// Make `/var/run/dockershim.sock` a link to containerd's socket after every boot.
	DockershimSocket bool `mapstructure:"dockershim_socket" guest:"flag"`
	// Show the config's diff and the planned imports, and change nothing. Packer still goes on to make its image.
	DryRun bool `mapstructure:"dry_run" guest:"flag"`
	// A file on the host to save the node's receipt in. Give each source its own, with `${source.name}`.
	ReportFile string `mapstructure:"report_file"`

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

var (
	// A checksum may come straight from a file that sha256sum wrote.
	checksumForm = regexp.MustCompile(`^\s*(?:sha256:)?([0-9a-fA-F]{64})(?:\s.*)?\s*$`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// validate returns every mistake. A value that is not yet known counts as set, and is not looked into.
func (c *Config) validate() error {
	packersdk.LogSecretFilter.Set(settings.Known(c.BecomePassword))
	errs := []error{
		c.Validate(c.platforms()...),
		builder.Flavor(settings.Known(c.Flavor)).Validate(),
		builder.VerifyMode(settings.Known(c.Verify)).Validate(),
		checkFile("bundle", c.Bundle),
		checkFile("guest_binary", c.GuestBinary),
	}
	refuse := func(wrong bool, format string, args ...any) {
		if wrong {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	sum, fetchOn := settings.Known(c.BundleSHA256), settings.Known(c.FetchOn)
	refuse(sum != "" && !checksumForm.MatchString(sum), "bundle_sha256 %q must be 64 hex digits, as prebake fetch prints them", sum)
	refuse(sum != "" && c.Bundle == "", "bundle_sha256 needs bundle")
	refuse(settings.Known(c.Bundle) != "" && c.namesImages(), "bundle says by itself what to bake: drop it, or drop the settings that name images, locks and platforms")
	refuse(!slices.Contains([]string{"", "host", "guest"}, fetchOn), "unknown fetch_on %q: use host or guest", fetchOn)
	refuse(fetchOn == "guest" && settings.Known(c.Bundle) != "", `bundle leaves nothing to fetch: drop it, or drop fetch_on = "guest"`)
	refuse(len(c.Digests) > 0 && c.LockFile != "", "digests takes the place of lock_file: drop one or the other")
	for _, name := range slices.Sorted(maps.Keys(c.GuestEnvironment)) {
		refuse(!variableName.MatchString(name), "guest_environment: %q is not the name of a variable", name)
	}
	if dir := settings.Known(c.StagingDir); dir != "" {
		err := guest.CheckPath(dir)
		refuse(err != nil, "staging_dir %w", err)
	}
	if fetchOn == "guest" {
		in := c.Input()
		in.IgnoreLock, in.Stdin = true, strings.NewReader("")
		s, _ := spec.Load(in) // its mistakes are above
		_, err := registryHosts(s)
		errs = append(errs, err)
	}
	if info, err := os.Stat(c.ReportFile); err == nil {
		refuse(info.IsDir(), "report_file %q is a folder: name a file", c.ReportFile)
	}
	return errors.Join(errs...)
}

func (c *Config) platforms() []string {
	if c.Platform == "" {
		return nil
	}
	return []string{c.Platform}
}

func (c *Config) namesImages() bool {
	in := c.Input(c.platforms()...)
	return in.AdoptPause || in.File+in.LockFile+in.PauseImage+in.PauseName != "" ||
		len(in.Images)+len(in.ImagesFrom)+len(in.Platforms)+len(c.Digests) > 0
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
