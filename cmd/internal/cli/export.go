package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newExport() *cobra.Command {
	var opts builder.ExportOptions
	var dir string
	cmd := &cobra.Command{
		Use:   "export FILE -o DIR",
		Short: "Write each image of a bundle to an archive of its own",
		Long: `Export writes one OCI archive for each image and Linux platform of a bundle, and prints their names.
Scanners want that: given a whole bundle, they fail or read only its first image.`,
		Example: `  prebake export images.tar -o scan
  for f in scan/*.tar; do trivy image --input "$f"; done`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if dir == "-" {
				return usageError{errors.New("-o needs the name of a folder")}
			}
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			result, err := builder.Export(cmd.Context(), args[0], dir, opts)
			stop()
			if err != nil {
				return err
			}
			return report(cmd, result, printExport)
		},
	}
	cmd.Flags().StringVarP(&dir, "output", "o", "", "`DIR` to write the archives into")
	cmd.Flags().StringVar(&opts.SHA256, "sha256", "", "refuse a file whose checksum is not `SUM`")
	// These fail only for a flag that does not exist.
	_ = cmd.MarkFlagRequired("output")
	_ = cmd.MarkFlagDirname("output")
	addJSONFlag(cmd)
	return cmd
}

func printExport(w io.Writer, result *builder.ExportResult) {
	for _, archive := range result.Archives {
		fmt.Fprintln(w, archive.File)
	}
}
