// Package cli is the prebake command line. Each command reads flags, calls package builder, and prints.
package cli

import (
	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/version"
)

// New returns the root command.
func New() *cobra.Command {
	root := &cobra.Command{
		Use:   "prebake",
		Short: "Embed container images in a machine image",
		Long: `prebake puts the pause image, and any others, into a machine image while it is built, proves that
a sandbox starts, and leaves a guard that restores them from local disk.

Results go to stdout, progress and logs to stderr. With --json, a failure is an object on stdout too:
{"error": {"kind": "not_found", "message": "..."}}.
Exit status: 0 done or healthy, 1 failed or unhealthy, 2 wrong usage.

The prebake.yaml in the working folder supplies trust rules and registry settings to every command,
unless -f names another spec or --no-spec is given.

An empty value, as an unset shell variable gives, is wrong usage. Only --address, --cache-dir, --config,
--flavor and --verify take it for their default.`,
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	addGroup(root, "Decide what to bake (anywhere, with no network):", newSuggest(), newImages(), newCoverage(), newDiff())
	addGroup(root, "Talk to registries (on a machine with a network):", newLock(), newFetch(), newPush(), newCache())
	addGroup(root, "Work on a bundle (anywhere, with no network):", newInspect(), newJoin(), newInventory(), newExport())
	addGroup(root, "Build a disk (on any Linux machine, as root):", newAMI(), newVolume())
	addGroup(root, "Bake a node (on that node, as root):", newBake(), newInstall(), newVerify(), newForget(), newUninstall())
	addGroup(root, "Check and repair a node (on that node, as root):", newDoctor(), newList(), newRepair())
	countSingleFlags(root)
	return root
}

// addGroup adds commands under one heading of the help text.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}
