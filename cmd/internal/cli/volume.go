package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newVolume() *cobra.Command {
	opts := builder.VolumeOptions{Layout: builder.LayoutBottlerocket}
	var settings settingsFlags
	cmd := &cobra.Command{
		Use:   "volume [flags] (-o FILE | --device DEVICE) BUNDLE",
		Short: "Make a data volume that holds a bundle's images, ready for containerd",
		Long: `Write a disk that holds a containerd store, with a bundle's images imported, named, pinned and unpacked.
Then open the finished disk read-only with a fresh containerd, and prove it. It needs root, containerd and xfsprogs,
and no network. It never touches this machine's own containerd.

The layout "bottlerocket" is that system's data volume. "containerd" is a bare file system to mount at
/var/lib/containerd. If it fails, there is no output file, and a device is blank again.
BUNDLE may be -, for stdin.`,
		Example: `  sudo prebake volume -o data.img images.tar
  sudo prebake volume --platform linux/arm64 --size 40GiB -o data.img images.tar
  sudo prebake volume --layout containerd --device /dev/sdf images.tar`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := opts.Validate(); err != nil {
				return usageError{err}
			}
			s, err := settings.load(cmd)
			if err != nil {
				return err
			}
			opts.Trust = s.Trust
			opts.NoTrust = settings.noTrust
			opts.Inputs = s.Files()
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			result, err := buildVolume(cmd, args[0], opts)
			stop()
			if err != nil {
				return err
			}
			return report(cmd, result, printVolume)
		},
	}
	f := cmd.Flags()
	f.StringVarP(&opts.Output, "output", "o", "", "write a sparse raw disk image to `FILE`")
	f.StringVar(&opts.Device, "device", "", "fill the blank block `DEVICE` instead")
	f.Var(choice[builder.VolumeLayout]{&opts.Layout}, "layout", "the `KIND` of disk: bottlerocket or containerd")
	completeWith(cmd, "layout", "bottlerocket", "containerd")
	f.Var(diskSize{&opts.Size}, "size", "the `SIZE` of the image, such as 20GiB (default: the fewest GiB that stay 20% free)")
	f.StringVar(&opts.Platform, "platform", "", "the `PLATFORM` of the nodes (default: the bundle's only one, else this machine's)")
	f.StringVar(&opts.Containerd, "containerd", "", "the containerd `PROGRAM` that writes the store (default: the one on PATH)")
	settings.register(cmd)
	settings.registerBundleTerms(cmd, &opts.SHA256)
	addJSONFlag(cmd)
	return cmd
}

func buildVolume(cmd *cobra.Command, file string, opts builder.VolumeOptions) (builder.VolumeResult, error) {
	if file == "-" {
		return builder.VolumeFrom(cmd.Context(), cmd.InOrStdin(), opts)
	}
	return builder.Volume(cmd.Context(), file, opts)
}

// diskSize is a flag for a number of bytes. As for disks everywhere, G and GB are GiB.
type diskSize struct{ bytes *int64 }

func (s diskSize) Type() string { return "string" }

func (s diskSize) String() string {
	if *s.bytes == 0 {
		return ""
	}
	return binarySize(*s.bytes)
}

func (s diskSize) Set(text string) error {
	if strings.HasSuffix(text, "i") { // as Kubernetes writes it
		text += "B"
	}
	bytes, err := units.RAMInBytes(text)
	hasUnit := strings.ContainsFunc(text, unicode.IsLetter) // AWS would take a bare number for GiB
	if err != nil || bytes <= 0 || !hasUnit {
		return errors.New("use a size such as 20GiB")
	}
	*s.bytes = bytes
	return nil
}

func binarySize(bytes int64) string {
	return units.BytesSize(float64(bytes))
}

func printVolume(w io.Writer, r builder.VolumeResult) {
	for _, image := range r.Images {
		fmt.Fprintf(w, "holds %s (%s)\n", image.Source, image.Digest)
	}
	fmt.Fprintf(w, "%s: %s, %d%% used, %s layout, %s, containerd %s, %s\n",
		cmp.Or(r.File, r.Device), binarySize(r.Size), 100*r.Used/r.Capacity, r.Layout, r.Platform, r.Containerd, r.Snapshotter)
	fmt.Fprintf(w, "proved: the file system is clean; pinned images: %d; images that a container was created from: %d\n",
		r.Verified.Pinned, r.Verified.Containers)
	for _, gap := range r.Verified.Unproved {
		fmt.Fprintln(w, "not proved:", gap)
	}
}
