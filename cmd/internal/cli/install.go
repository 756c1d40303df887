package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newInstall() *cobra.Command {
	var opts builder.InstallOptions
	cmd := &cobra.Command{
		Use:   "install [flags] FILE",
		Short: "Install a bundle on this machine, then verify",
		Long: `Import, unpack and pin a bundle's images, keep a copy outside containerd's root, make its pause image
containerd's sandbox image, prove that a sandbox starts, and add the guard. It needs root and no network.

It replaces an earlier bake, and a second run changes nothing. If it fails, the node's images and config
are as they were.`,
		Example: `  sudo prebake install images.tar
  sudo prebake install --dry-run images.tar
  sudo prebake install --root /mnt/ami --sha256 "$(cat images.sha256)" images.tar.zst`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			result, err := builder.Install(cmd.Context(), args[0], opts)
			if stop(); err != nil {
				return err
			}
			return report(cmd, result, printInstall)
		},
	}
	addInstallFlags(cmd, &opts)
	cmd.Flags().StringVar(&opts.SHA256, "sha256", "", "refuse a file whose checksum is not `SUM`")
	return cmd
}

func printInstall(w io.Writer, r builder.InstallResult) {
	verb := "baked"
	if r.DryRun {
		verb = "would bake"
		printEdits(w, r.Edits)
	}
	for _, image := range r.Images {
		var traits []string
		if image.Pause {
			traits = append(traits, "as "+r.PauseName)
		}
		if !image.Pinned {
			traits = append(traits, "not pinned")
		}
		if !image.Unpacked {
			traits = append(traits, "not unpacked")
		}
		fmt.Fprintln(w, strings.TrimSpace(fmt.Sprintf("%s %s (%s) %s", verb, image.Source, image.Digest, strings.Join(traits, ", "))))
	}
	guard := map[bool]string{true: "guard on", false: "no guard"}[r.Guard]
	fmt.Fprintf(w, "node: %s, containerd %s, %s, %s\n", r.Flavor, r.Containerd, r.Snapshotter, guard)
	if !r.Changed {
		fmt.Fprintln(w, "nothing needed changing")
	}
	if !r.DryRun {
		printProof(w, r.Verified)
	}
}

func printEdits(w io.Writer, edits []builder.FileEdit) {
	for _, edit := range edits {
		fmt.Fprint(w, edit.Diff)
	}
}
