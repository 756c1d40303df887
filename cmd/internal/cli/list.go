package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
)

func newList() *cobra.Command {
	var opts builder.ListOptions
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List this node's baked images, and how each stands",
		Long: `List each group's images, with containerd up or down. The size is that of an image's blobs and unpacked
files in containerd's store, and counts a layer for each image that shares it.

A state is whole, incomplete (it starts, but needs a repair), broken, absent, moved (one of its names leads to
another image), or unchecked (its files cannot be seen from here).

The last lines say which bake each group is from, by the digest that Packer's data source gives for an AMI's tags.`,
		Example: `  sudo prebake list
  sudo prebake list --root /mnt/ami --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.Logger = newLogger(cmd.ErrOrStderr())
			result, err := builder.List(cmd.Context(), opts)
			if err != nil {
				return err
			}
			return report(cmd, result, printList)
		},
	}
	addNodeFlags(cmd, &opts.Node)
	return cmd
}

func printList(w io.Writer, r builder.ListResult) {
	if len(r.Images) == 0 {
		fmt.Fprintln(w, "this node has no baked images")
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "GROUP\tNAME\tDIGEST\tSIZE\tSTATE")
	for _, image := range r.Images {
		size := bytesize.Format(image.SizeOnDisk)
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", image.Group, image.Name, image.Digest, size, image.State)
	}
	_ = table.Flush() // Run notices a failed write
	for _, group := range slices.Sorted(maps.Keys(r.Bakes)) {
		fmt.Fprintf(w, "Bake of group %s: %s\n", group, r.Bakes[group])
	}
}
