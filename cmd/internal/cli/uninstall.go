package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newUninstall() *cobra.Command {
	var opts builder.UninstallOptions
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the guard and our pins, and undo our edits",
		Long: `Remove the guard, our pins and the kept copy, and revert each config key that still holds our value.
The images stay in containerd. It refuses to go back to a sandbox image that the node does not have,
and to restart containerd under running pods onto a change that it has never read.`,
		Example: `  sudo prebake uninstall
  sudo prebake uninstall --force`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.Logger = newLogger(cmd.ErrOrStderr())
			result, err := builder.Uninstall(cmd.Context(), opts)
			if err != nil {
				return err
			}
			return report(cmd, result, printUninstall)
		},
	}
	addNodeFlags(cmd, &opts.Node)
	cmd.Flags().BoolVar(&opts.Force, "force", false, "go back to the old config even if pods may not start on it")
	return cmd
}

func printUninstall(w io.Writer, r builder.UninstallResult) {
	printEdits(w, r.Edits)
	for _, edit := range r.Left {
		fmt.Fprintln(w, "not undone, as someone has changed it since:", edit)
	}
	if r.Changed {
		fmt.Fprintln(w, "uninstalled")
	} else {
		fmt.Fprintln(w, "this node was not baked")
	}
}
