package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newForget() *cobra.Command {
	var opts builder.ForgetOptions
	cmd := &cobra.Command{
		Use:   "forget [flags] IMAGE...",
		Short: "Stop guarding and pinning an image, and free its kept copy",
		Long: `Release baked images, by any of their names. They stay in containerd until kubelet collects them or
you delete them. A pin that someone else had set stays.`,
		Example: `  sudo prebake forget registry.k8s.io/kube-proxy:v1.34.3`,
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Logger = newLogger(cmd.ErrOrStderr())
			result, err := builder.Forget(cmd.Context(), args, opts)
			if err != nil {
				return err
			}
			return report(cmd, result, func(w io.Writer, r builder.ForgetResult) {
				for _, image := range r.Images {
					fmt.Fprintln(w, "released", image.Source)
				}
			})
		},
	}
	addNodeFlags(cmd, &opts.Node)
	return cmd
}
