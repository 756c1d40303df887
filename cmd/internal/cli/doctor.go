package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

const deepUsage = "also hash every blob, and compare every unpacked file with its layer"

func newDoctor() *cobra.Command {
	var opts builder.DiagnoseOptions
	var metrics bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say why this node cannot, or soon will not, start a pod",
		Long: `Check a node, baked or not, with containerd up or down. Each finding has a stable id, a severity, the evidence
and the fix. The command exits 1 if any finding is an error; warnings alone exit 0.

If containerd runs, doctor starts a sandbox and removes it again, and the node is healthy only if that works.
This is safe beside a running kubelet. Nothing else on the node is changed.

It checks the files of every baked image, containerd's config, kubelet's unit, and the room on their disks. With --deep,
and after an unclean shutdown, it also hashes every blob and compares every unpacked file with its layer.`,
		Example: `  sudo prebake doctor
  sudo prebake doctor --deep --strict
  sudo prebake doctor --json | jq -r '.findings[].id'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.Logger = newLogger(cmd.ErrOrStderr())
			result, err := builder.Diagnose(cmd.Context(), opts)
			if metrics {
				// A check that could not run is an unhealthy node too.
				err = errors.Join(err, result.WriteMetrics(cmd.OutOrStdout()))
			} else if err == nil {
				err = report(cmd, result, printDiagnosis)
			}
			if err == nil && !result.Healthy {
				return errReported
			}
			return err
		},
	}
	addNodeFlags(cmd, &opts.Node)
	cmd.Flags().BoolVar(&opts.Deep, "deep", false, deepUsage)
	cmd.Flags().BoolVar(&opts.Strict, "strict", false, "count a warning as unhealthy too, and exit 1")
	cmd.Flags().BoolVar(&metrics, "metrics", false, "print the diagnosis in Prometheus's text format")
	cmd.MarkFlagsMutuallyExclusive("metrics", "json")
	return cmd
}

// printDiagnosis starts with the verdict, as node-problem-detector keeps only the start of the output.
func printDiagnosis(w io.Writer, d builder.Diagnosis) {
	if d.Healthy {
		fmt.Fprintf(w, "healthy: sandbox image %s, containerd %s, repairs so far: %d\n", d.SandboxImage, d.Containerd, d.Repairs)
	} else {
		fmt.Fprintf(w, "unhealthy: %s\n", d.Findings[0].ID)
	}
	for _, f := range d.Findings {
		fmt.Fprintf(w, "\n%s: %s\n  %s\n  fix: %s\n", f.Severity, f.ID, f.Evidence, f.Fix)
	}
}
