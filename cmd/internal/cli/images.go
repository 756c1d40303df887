package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

type imagesReport struct {
	Images []string `json:"images"`
	spec.Findings
}

func newImages() *cobra.Command {
	var opts spec.FindOptions
	var settings settingsFlags
	cmd := &cobra.Command{
		Use:   "images FILE...",
		Short: "Print the images that Kubernetes manifests name",
		Long: `Images prints each image that the pod templates in Kubernetes manifests name, once and in full.
A FILE is YAML or JSON, a folder of such files, or - for stdin. Finished pods, ephemeral containers and
images that the spec's "ignore" matches are left out. "prebake suggest" says which images are worth baking.

Operators name more images in flags, variables, ConfigMaps, custom resources and the defaults of CRDs.
With --all those are printed too. Without it they are named on stderr, as is all that is skipped.
If a file cannot be read, the others' images are still printed, and it exits 1.

It warns of each container whose pull policy is Always: that pod asks the registry even for a baked image.`,
		Example: `  prebake images deploy/ > images.txt
  kubectl get ds,deploy,sts,pods -A -o json | prebake images --all - > images.txt
  helm template ./chart | prebake images - | prebake fetch --images-from - -o images.tar`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			loaded, err := settings.load(cmd)
			if err != nil {
				return err
			}
			opts.Ignore = loaded.Ignore
			opts.Manifests = args
			opts.Stdin = cmd.InOrStdin()
			opts.Logger = newLogger(cmd.ErrOrStderr())
			findings, unread := untilSignal(cmd.Context(), func() (spec.Findings, error) { return spec.FindImages(opts) })
			images := findings.Images(opts.All)
			if len(images) == 0 && unread != nil {
				return unread
			}
			if len(images) == 0 {
				opts.Logger.Warn("no image was found that a new node needs and that the spec does not ignore")
			}
			if err := report(cmd, imagesReport{Images: images, Findings: findings}, printImages); err != nil {
				return err
			}
			return unread
		},
	}
	cmd.Flags().BoolVar(&opts.All, "all", false, "also print the images that flags, variables, ConfigMaps and custom resources name")
	settings.registerFile(cmd, "that says which images to ignore")
	addJSONFlag(cmd)
	return cmd
}

func printImages(w io.Writer, r imagesReport) {
	for _, image := range r.Images {
		fmt.Fprintln(w, image)
	}
}
