//go:build linux

// Command chrootbuilder is a Packer plugin for tests: amazon-chroot without the volume.
// It mounts a tree, provisions it with the SDK's own chroot steps, and fails if it cannot unmount it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/hashicorp/hcl/v2/hcldec"
	"github.com/hashicorp/packer-plugin-sdk/chroot"
	"github.com/hashicorp/packer-plugin-sdk/common"
	"github.com/hashicorp/packer-plugin-sdk/multistep"
	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
	"github.com/hashicorp/packer-plugin-sdk/plugin"
	"github.com/hashicorp/packer-plugin-sdk/version"
)

func main() {
	set := plugin.NewSet()
	set.RegisterBuilder(plugin.DEFAULT_NAME, builder{})
	set.SetVersion(version.InitializePluginVersion("1.0.0", ""))
	if err := set.Run(); err != nil {
		log.Fatal(err)
	}
}

type builder struct{}

func (builder) ConfigSpec() hcldec.ObjectSpec              { return hcldec.ObjectSpec{} }
func (builder) Prepare(...any) ([]string, []string, error) { return nil, nil, nil }

// Run mounts $CHROOT_TREE at $CHROOT_MOUNT.
func (builder) Run(ctx context.Context, ui packersdk.Ui, hook packersdk.Hook) (packersdk.Artifact, error) {
	dir := os.Getenv("CHROOT_MOUNT")
	if err := run("mount", "--rbind", os.Getenv("CHROOT_TREE"), dir); err != nil {
		return nil, err
	}
	state := new(multistep.BasicStateBag)
	state.Put("ui", ui)
	state.Put("hook", hook)
	state.Put("mount_path", dir)
	state.Put("wrappedCommand", common.CommandWrapper(func(command string) (string, error) { return command, nil }))
	runner := multistep.BasicRunner{Steps: []multistep.Step{
		&chroot.StepMountExtra{ChrootMounts: [][]string{{"proc", "proc", "/proc"}, {"sysfs", "sysfs", "/sys"}, {"bind", "/dev", "/dev"}}},
		&chroot.StepChrootProvision{},
	}}
	runner.Run(ctx, state)
	failure, _ := state.Get("error").(error)
	if err := run("umount", "--recursive", dir); err != nil {
		return nil, errors.Join(failure, err)
	}
	ui.Say("Unmounted the tree")
	return nil, failure
}

func run(name string, args ...string) error {
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, out)
	}
	return nil
}
