package cli

import (
	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newJoin() *cobra.Command {
	var opts builder.JoinOptions
	var output bundleOutput
	cmd := &cobra.Command{
		Use:   "join -o FILE BASE... DELTA",
		Short: "Make a whole bundle from a delta and its base",
		Long: `Join adds to a delta the layers that "prebake fetch --since" left out, and needs no network. The file has
the same bytes as a plain fetch gives. If the base is a delta too, also name the bundles before it.

The result is the bundle's checksum, as sha256sum prints it.`,
		Example: `  prebake join -o week-2.tar week-1.tar delta-2.tar
  prebake join -o week-3.tar week-1.tar delta-2.tar delta-3.tar`,
		Args: cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := output.prepare(cmd); err != nil {
				return err
			}
			opts.Bases = args[:len(args)-1]
			opts.Delta = args[len(args)-1]
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			info, err := builder.Join(cmd.Context(), output.path, opts)
			stop()
			if err != nil {
				return err
			}
			return report(cmd, info, printChecksum)
		},
	}
	output.register(cmd)
	cmd.Flags().StringVar(&opts.SHA256, "sha256", "", "refuse a delta whose checksum is not `SUM`")
	addJSONFlag(cmd)
	return cmd
}
