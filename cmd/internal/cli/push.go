package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newPush() *cobra.Command {
	var opts builder.PushOptions
	var settings settingsFlags
	cmd := &cobra.Command{
		Use:   "push FILE REGISTRY[/PREFIX]",
		Short: "Copy a bundle into a registry",
		Long: `Push copies the images of a bundle into a registry. Each keeps its repository's path and its tag:
registry.k8s.io/pause:3.10 becomes REGISTRY/PREFIX/pause:3.10.

Digests stay the same, unless the registry refuses an index for platforms that the bundle lacks.
The index is then cut down to what is there, and the result says so.

Push first checks the registry, and refuses to remove a platform from a tag, or to separate an image
from a signature in the bundle. Fetch with --platform all to avoid both.`,
		Example: `  prebake push images.tar.zst registry.example.com/mirror
  prebake push -f prebake.yaml images.tar registry.example.com`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := settings.load(cmd)
			if err != nil {
				return err
			}
			opts.Registries = s.Registries
			opts.Trust = s.Trust
			opts.NoTrust = settings.noTrust
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			result, err := builder.Push(cmd.Context(), args[0], args[1], opts)
			stop()
			if err != nil {
				return err
			}
			return report(cmd, result, printPush)
		},
	}
	settings.registerFile(cmd, "whose trust rules and registry settings to use")
	settings.registerBundleTerms(cmd, &opts.SHA256)
	settings.registerPlainHTTP(cmd)
	cmd.Flags().BoolVar(&opts.Force, "force", false, "push even if a tag loses a platform, or an image loses its signature")
	addJSONFlag(cmd)
	return cmd
}

func printPush(w io.Writer, result *builder.PushResult) {
	for _, image := range result.Images {
		note := ""
		if image.Digest != image.SourceDigest {
			note = "  (digest changed from " + image.SourceDigest + ")"
		}
		if len(image.Tags) == 0 {
			fmt.Fprintf(w, "%s@%s%s\n", image.Repository, image.Digest, note)
		}
		for _, tag := range image.Tags {
			fmt.Fprintf(w, "%s:%s@%s%s\n", image.Repository, tag, image.Digest, note)
		}
	}
}
