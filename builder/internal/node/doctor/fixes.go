//go:build linux

package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const restart = "systemctl restart containerd"

// quote makes text one word of a shell command.
func quote(text string) string {
	if regexp.MustCompile(`^[A-Za-z0-9/._:@=-]+$`).MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func flag(name, value string) string {
	if value == "" {
		return ""
	}
	return " --" + name + " " + quote(value)
}

// ifBooted returns text, unless the node is a tree, where a systemctl would act on another machine.
func (d *doctor) ifBooted(text string) string {
	if d.Root != rootfs.Host {
		return ""
	}
	return text
}

// ourPath returns the path by which the user reaches one of the node's files.
func (d *doctor) ourPath(name string) string {
	path, err := d.Root.Path(name)
	if err != nil || d.Root == rootfs.Host {
		return name
	}
	return path
}

func (d *doctor) rootFlag() string {
	if d.Root == rootfs.Host {
		return ""
	}
	return flag("root", string(d.Root))
}

// command returns a prebake command for the same node as the one that is being looked at.
func (d *doctor) command(name string) string {
	return "prebake " + name + d.rootFlag() + flag("flavor", d.given.Flavor) + flag("config", d.given.Config) + flag("address", d.given.Address)
}

// bakeFlags returns those that make a new bake of the node like the last.
func (d *doctor) bakeFlags() string {
	flags := d.rootFlag()
	if detected, err := distro.Detect(d.Root); err != nil || detected.Name() != d.Node.Kind.Name() {
		flags += flag("flavor", d.Node.Kind.Name())
	}
	flags += flag("config", d.Config) + flag("address", d.Address)
	r := d.out.Receipt
	if r == nil {
		return flags
	}
	if r.DockershimSocket {
		flags += " --dockershim-socket"
	}
	if !r.Guard {
		flags += " --no-guard"
	}
	for _, name := range r.Snapshotters {
		flags += flag("snapshotter", name)
	}
	return flags
}

// reinstall is the fix for what only a group's own bundle has.
func (d *doctor) reinstall(group string) string {
	return "prebake install" + d.bakeFlags() + flag("group", group) + " BUNDLE  # the one that this node was baked from"
}

// reconfigure is the fix for containerd's config, which a bake cannot mend if every boot writes it anew.
func (d *doctor) reconfigure() string {
	return cmp.Or(d.Node.Kind.LastingFix(d.Root), d.rebake())
}

// onConfig is the fix for a --config, given now or to the bake, that should have named this file.
func (d *doctor) onConfig(file string) string {
	return d.withOptions(func(o *host.Options) { o.Config = file }, d.given.Config != "")
}

// withoutAddress is the fix for an --address that should have been left out.
func (d *doctor) withoutAddress() string {
	return d.withOptions(func(o *host.Options) { o.Address = "" }, d.given.Address != "")
}

// withOptions returns the command to run again with changed options: this doctor if they were given now, and else the bake.
func (d *doctor) withOptions(change func(*host.Options), givenNow bool) string {
	session := *d.Session
	change(&session.Options)
	mended := *d
	mended.Session = &session
	change(&mended.given)
	if givenNow {
		return mended.command("doctor")
	}
	return mended.rebake()
}

// rename is reconfigure for a sandbox image that should have another name.
func (d *doctor) rename() string {
	return cmp.Or(d.Node.Kind.LastingFix(d.Root), d.bakeAs(distro.ArchivedPauseName))
}

// rebake is the fix for what a bake writes. It needs no registry if the node has a pause image.
func (d *doctor) rebake() string {
	r := d.out.Receipt
	if r == nil || r.PauseName == distro.ArchivedPauseName || r.PauseName == d.Node.SandboxImage() {
		return d.bakeAs("")
	}
	return d.bakeAs(r.PauseName)
}

// bakeAs is rebake with a name for the pause image, if that is not "".
func (d *doctor) bakeAs(pauseName string) string {
	r := d.out.Receipt
	wouldBeReleased := func(entry state.Image) bool { return !entry.Pause && entry.Group == "" }
	if r != nil && slices.ContainsFunc(r.Images, wouldBeReleased) {
		return d.reinstall("")
	}
	flags := d.bakeFlags() + flag("pause-name", pauseName)
	adoptable := r.Pause() != nil || d.Root.Exists(distro.PauseArchive)
	if d.listed != nil {
		_, present := d.listed.LookUp(d.Node.SandboxImage())
		adoptable = adoptable || present
	}
	if adoptable {
		flags += " --adopt-pause"
	}
	return "prebake bake" + flags
}

// repair is the fix for a baked image. It looks as closely as this check did.
func (d *doctor) repair() string {
	if d.deep {
		return d.command("repair") + " --deep"
	}
	return d.command("repair")
}

// canRestoreSandbox reports whether a repair has the configured sandbox image.
func (d *doctor) canRestoreSandbox() bool {
	name := state.NameForCRI(d.Node.SandboxImage())
	if d.out.Receipt == nil {
		return name == distro.ArchivedPauseName && d.Root.Exists(distro.PauseArchive)
	}
	pause := d.out.Receipt.Pause()
	return pause != nil && slices.Contains(pause.Names, name)
}

// restoreSandbox is the fix for a sandbox image that is absent or damaged.
func (d *doctor) restoreSandbox() string {
	if d.canRestoreSandbox() {
		return d.command("repair")
	}
	if state.NameForCRI(d.Node.SandboxImage()) == distro.ArchivedPauseName {
		return d.rebake()
	}
	return d.reconfigure()
}

// pin is the fix for a name with no pin.
func (d *doctor) pin(name string) string {
	command := fmt.Sprintf("ctr -a %s -n %s images label %s %s=%s", quote(d.Node.Address), state.Namespace, quote(name), state.PinLabel, state.PinValue)
	if d.Root != rootfs.Host {
		return "on the booted node: " + command
	}
	return command
}
