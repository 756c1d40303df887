package cli

import (
	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newBake() *cobra.Command {
	var flags specFlags
	var opts builder.InstallOptions
	cmd := &cobra.Command{
		Use:   "bake [flags] [IMAGE...]",
		Short: "Fetch and install in one go",
		Long: `Fetch the pause image, and any others, and install them on this machine, as "prebake install" does.
Layers are unpacked while they arrive. It leaves no cache unless --cache-dir asks for one.`,
		Example: `  sudo prebake bake
  sudo prebake bake -f prebake.yaml
  sudo prebake bake --adopt-pause registry.k8s.io/kube-proxy:v1.34.3`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkInstallFlags(opts); err != nil {
				return err
			}
			fetch, err := flags.options(cmd, args)
			if err != nil {
				return err
			}
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			result, err := builder.Bake(cmd.Context(), fetch, opts)
			if stop(); err != nil {
				return err
			}
			return report(cmd, result, printInstall)
		},
	}
	flags.register(cmd)
	addInstallFlags(cmd, &opts)
	return cmd
}
