package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

type imagesReport struct {
	Images []string   `json:"images"`
	Uses   []spec.Use `json:"uses"`
}

func newImages() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "images FILE...",
		Short: "Print the images that Kubernetes manifests name",
		Long: `Images prints each image that the pod templates in Kubernetes manifests name, once and in full.
A FILE is YAML or JSON, a folder of such files, or - for stdin.

It warns of each container whose pull policy is Always: that pod asks the registry even for a baked image.`,
		Example: `  prebake images deploy/ > images.txt
  helm template ./chart | prebake images - | prebake fetch --images-from - -o images.tar`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			uses, err := spec.ScanManifests(interruptibleStdin(cmd), args...)
			if err != nil {
				return err
			}
			log := newLogger(cmd.ErrOrStderr())
			images := []string{}
			for _, use := range uses {
				images = append(images, use.Image)
				if use.PullPolicy == "Always" {
					log.Warn(fmt.Sprintf("%s:%d: %q in %s pulls %s with the policy Always, so baking cannot help it: set imagePullPolicy to IfNotPresent",
						use.File, use.Line, use.Container, cmp.Or(use.Object, "a pod template"), use.Image))
				}
			}
			if len(uses) == 0 {
				log.Warn("no pod template with an image was found")
			}
			slices.Sort(images)
			return report(cmd, imagesReport{slices.Compact(images), uses}, func(w io.Writer, r imagesReport) {
				for _, image := range r.Images {
					fmt.Fprintln(w, image)
				}
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}
