package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func newVerify() *cobra.Command {
	var opts builder.VerifyOptions
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Prove through CRI that this node can start a sandbox",
		Long: `Ask CRI whether the configured sandbox image is present and pinned. Then start a sandbox on the host's
network, see the pause program run and stay, and remove it. It needs no CNI, and pulls nothing.
With --verify containers, CRI also creates a container from every baked image.
If containerd is not running, it is started privately and stopped again.`,
		Example: `  sudo prebake verify
  sudo prebake verify --verify image --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.Logger = newLogger(cmd.ErrOrStderr())
			result, err := builder.Verify(cmd.Context(), opts)
			if err != nil {
				return err
			}
			return report(cmd, result, printProof)
		},
	}
	addNodeFlags(cmd, &opts.Node)
	addVerifyFlag(cmd, &opts.Mode)
	return cmd
}

func printProof(w io.Writer, r builder.VerifyResult) {
	state := "present, not pinned"
	if r.Pinned {
		state = "present and pinned"
	}
	switch r.Proved {
	case builder.VerifyContainers:
		fmt.Fprintf(w, "proved: %s is %s, a sandbox ran from it, and a container was created from each baked image (%d)\n", r.SandboxImage, state, r.Containers)
	case builder.VerifySandbox:
		fmt.Fprintf(w, "proved: %s is %s, and a sandbox ran from it\n", r.SandboxImage, state)
	case builder.VerifyImage:
		fmt.Fprintf(w, "proved: %s is %s; no sandbox was started\n", r.SandboxImage, state)
	default:
		fmt.Fprintln(w, "proved: nothing")
	}
}
