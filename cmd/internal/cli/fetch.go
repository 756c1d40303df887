package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newFetch() *cobra.Command {
	var flags specFlags
	var output string
	cmd := &cobra.Command{
		Use:   "fetch -o FILE [IMAGE...]",
		Short: "Write the pause image and others to a bundle",
		Long: `Fetch writes the pause image, and any others, to one file that "prebake install" takes with no network.
It obeys prebake.lock if there is one, and the same lock gives the same bytes.

An IMAGE is a reference, or a local source: oci:DIR, oci-archive:FILE or docker-archive:FILE.
The result is the bundle's checksum, as sha256sum prints it.`,
		Example: `  prebake fetch -o pause.tar
  prebake fetch -f prebake.yaml -o images.tar.zst > images.tar.zst.sha256
  kubeadm config images list | prebake fetch --images-from - --platform linux/arm64 -o kubeadm.tar`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if output == "" || output == "-" {
				return usageError{errors.New("-o needs the name of a file, such as images.tar")}
			}
			opts, err := flags.options(cmd, args)
			if err != nil {
				return err
			}
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			info, err := builder.Fetch(cmd.Context(), output, opts)
			stop()
			if err != nil {
				return err
			}
			return report(cmd, info, func(w io.Writer, info *builder.BundleInfo) {
				fmt.Fprintf(w, "%s  %s\n", info.SHA256, info.File)
			})
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "", "bundle `FILE` to write; a name that ends in .zst compresses it")
	_ = cmd.MarkFlagRequired("output")
	addJSONFlag(cmd)
	return cmd
}
