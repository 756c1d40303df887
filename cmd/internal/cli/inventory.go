package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newInventory() *cobra.Command {
	var root string
	cmd := &cobra.Command{
		Use:   "inventory [FILE]",
		Short: "List the images of a bundle, a receipt or this node in CycloneDX",
		Long: `Inventory prints CycloneDX 1.6 JSON with each image's purl, digest, platform, names and signer.
FILE is a bundle, a receipt or, for root, a volume. With none, it lists this node's baked images and, for root,
the other images in its containerd, marked as not baked. The same images give the same bytes.

It reports what was recorded. "prebake inspect" checks a bundle's signatures, and "prebake doctor" a node's images.`,
		Example: `  prebake inventory images.tar > images.cdx.json
  sudo prebake inventory`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			document, err := takeInventory(cmd, args, root)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(document)
			return err
		},
	}
	cmd.Flags().StringVar(&root, "root", "", "list the tree mounted at `DIR`, which is not booted")
	cmd.Flags().Bool("json", false, "print a failure as JSON too")
	_ = cmd.MarkFlagDirname("root") // fails only for a flag that does not exist
	return cmd
}

func takeInventory(cmd *cobra.Command, args []string, root string) ([]byte, error) {
	opts := builder.InventoryOptions{Root: root}
	switch {
	case len(args) == 0:
	case root != "":
		return nil, usageError{errors.New("--root is for a node: drop it, or drop FILE")}
	case args[0] == "":
		return nil, usageError{errors.New("FILE is empty")}
	default:
		opts.File = args[0]
	}
	return builder.Inventory(cmd.Context(), opts)
}
