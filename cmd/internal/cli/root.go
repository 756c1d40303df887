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

An empty value, as an unset shell variable gives, is wrong usage. Only --address, --cache-dir, --config,
--flavor, --root, --verify and push's --file take it for their default.`,
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	root.AddCommand(
		newFetch(),
		newInstall(),
		newBake(),
		newVerify(),
		newDoctor(),
		newList(),
		newRepair(),
		newForget(),
		newUninstall(),
		newLock(),
		newInspect(),
		newJoin(),
		newPush(),
		newInventory(),
		newExport(),
		newVolume(),
		newImages(),
		newCoverage(),
		newDiff(),
		newCache(),
	)
	for _, cmd := range root.Commands() {
		countSingleFlags(cmd)
	}
	return root
}
