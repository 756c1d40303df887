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
	var settings settingsFlags
	cmd := &cobra.Command{
		Use:   "install [flags] FILE",
		Short: "Install a bundle on this machine, then verify",
		Long: `Import, unpack and pin a bundle's images, keep a copy outside containerd's root, make its pause image
containerd's sandbox image, prove that a sandbox starts, and add the guard. It needs root and no network.

It replaces an earlier bake of the same group, and deletes the images that no group wants any more. A second run
changes nothing. If it fails, the node's images and config are as they were. FILE may be a delta, and - reads it from stdin.`,
		Example: `  sudo prebake install images.tar
  sudo prebake install --dry-run images.tar
  sudo prebake install --group payments payments.tar
  aws s3 cp s3://example/images.tar - | sudo prebake install -
  sudo prebake install --root /mnt/ami --sha256 "$(cat images.sha256)" images.tar.zst`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkInstallFlags(opts); err != nil {
				return err
			}
			s, err := settings.load(cmd)
			if err != nil {
				return err
			}
			opts.Trust = s.Trust
			opts.NoTrust = settings.noTrust
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			result, err := installFile(cmd, args[0], opts)
			stop()
			if err != nil {
				return err
			}
			return report(cmd, result, printInstall)
		},
	}
	addInstallFlags(cmd, &opts)
	settings.register(cmd)
	settings.registerBundleTerms(cmd, &opts.SHA256)
	return cmd
}

func installFile(cmd *cobra.Command, file string, opts builder.InstallOptions) (builder.InstallResult, error) {
	if file == "-" {
		return builder.InstallFrom(cmd.Context(), cmd.InOrStdin(), opts)
	}
	return builder.Install(cmd.Context(), file, opts)
}

func printInstall(w io.Writer, r builder.InstallResult) {
	verb := "baked"
	if r.DryRun {
		verb = "would bake"
		for _, line := range r.Plan {
			fmt.Fprintln(w, "would", line)
		}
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
	if old := r.ReplacedPause; old != nil && r.DryRun {
		fmt.Fprintf(w, "would replace the pause image %s (%s)\n", old.Name, old.ID)
	} else if old != nil {
		fmt.Fprintf(w, "replaced the pause image %s (%s)\n", old.Name, old.ID)
	}
	printReleased(w, r.Released, r.DryRun)
	guard := "no guard"
	if r.Guard && r.DryRun {
		guard = "with a guard"
	} else if r.Guard {
		guard = "guard on"
	}
	fmt.Fprintf(w, "node: %s, containerd %s, %s, %s\n", r.Flavor, r.Containerd, r.Snapshotter, guard)
	if !r.Changed {
		fmt.Fprintln(w, "nothing needed changing")
	}
	if !r.DryRun {
		printProof(w, r.Verified)
	}
}

func printReleased(w io.Writer, images []builder.ReleasedImage, dryRun bool) {
	release, prune := "released", "released and deleted"
	if dryRun {
		release, prune = "would release", "would release and delete"
	}
	for _, image := range images {
		switch {
		case image.Deleted:
			fmt.Fprintf(w, "%s %s (%s)\n", prune, image.Source, image.Digest)
		case image.Spared != "":
			fmt.Fprintf(w, "%s %s (%s), which stays, as %s\n", release, image.Source, image.Digest, image.Spared)
		default:
			fmt.Fprintf(w, "%s %s (%s)\n", release, image.Source, image.Digest)
		}
	}
}

func printEdits(w io.Writer, edits []builder.FileEdit) {
	for _, edit := range edits {
		fmt.Fprint(w, edit.Diff)
	}
}
