package cli

import (
	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newFetch() *cobra.Command {
	var flags specFlags
	var output bundleOutput
	var since string
	var referrers bool
	var noCache bool
	cmd := &cobra.Command{
		Use:   "fetch -o FILE [IMAGE...]",
		Short: "Write the pause image and others to a bundle",
		Long: `Fetch writes the pause image, and any others, to one file that "prebake install" takes with no network.
It obeys prebake.lock if there is one, and the same lock gives the same bytes.

An IMAGE is a reference, or a local source: oci:DIR, oci-archive:FILE or docker-archive:FILE.
The result is the bundle's checksum, as sha256sum prints it. With -o /dev/stdout that goes to stderr.`,
		Example: `  prebake fetch -o pause.tar
  prebake fetch -f prebake.yaml -o images.tar.zst > images.tar.zst.sha256
  prebake fetch -f prebake.yaml --since week-1.tar -o delta-2.tar
  kubeadm config images list | prebake fetch --images-from - --platform linux/arm64 -o kubeadm.tar`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := output.prepare(cmd); err != nil {
				return err
			}
			opts, err := flags.options(cmd, args)
			if err != nil {
				return err
			}
			opts.Since = since
			opts.Referrers = referrers
			opts.NoCache = noCache
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			info, err := builder.Fetch(cmd.Context(), output.path, opts)
			stop()
			if err != nil {
				return err
			}
			return report(cmd, info, printChecksum)
		},
	}
	flags.register(cmd)
	output.register(cmd)
	cmd.Flags().StringVar(&since, "since", "", "leave out the layers that the bundle or receipt `OLD` has")
	cmd.Flags().BoolVar(&referrers, "referrers", false, "take along signatures, attestations and SBOMs, for push to pass on")
	cmd.Flags().BoolVar(&noCache, "no-cache", false, "use no download cache, and write each layer only once, into the bundle")
	cmd.MarkFlagsMutuallyExclusive("no-cache", "cache-dir")
	addJSONFlag(cmd)
	return cmd
}
