package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newForget() *cobra.Command {
	var opts builder.ForgetOptions
	cmd := &cobra.Command{
		Use:   "forget [flags] [IMAGE...]",
		Short: "Stop guarding and pinning an image, and free its kept copy",
		Long: `Release baked images, by any of their names or by their source, or release a whole group. Without --prune
they stay in containerd until kubelet collects them. A pin that someone else had set stays.
With --prune, IMAGE may also be an image that is not baked, as "prebake inventory" lists them.`,
		Example: `  sudo prebake forget registry.k8s.io/kube-proxy:v1.34.3
  sudo prebake forget --group payments --prune`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 && opts.Group == "" {
				return errors.New("name at least one image, or a group with --group")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Logger = newLogger(cmd.ErrOrStderr())
			result, err := builder.Forget(cmd.Context(), args, opts)
			if err != nil {
				return err
			}
			return report(cmd, result, printForget)
		},
	}
	addNodeFlags(cmd, &opts.Node)
	cmd.Flags().StringVar(&opts.Group, "group", "", "release the group `NAME`, or with images named, release them from that group only")
	cmd.Flags().BoolVar(&opts.Prune, "prune", false, "also delete the images, unless a container uses them or someone else pinned them")
	return cmd
}

func printForget(w io.Writer, r builder.ForgetResult) {
	printReleased(w, r.Released, false)
	for _, image := range r.Images {
		isReleased := func(released builder.ReleasedImage) bool { return released.ID == image.ID }
		if !slices.ContainsFunc(r.Released, isReleased) {
			fmt.Fprintf(w, "%s has left the group %s, and stays for another\n", image.Source, image.Group)
		}
	}
}
