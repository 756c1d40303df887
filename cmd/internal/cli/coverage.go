package cli

import (
	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

func newCoverage() *cobra.Command {
	var opts builder.CoverageOptions
	var settings settingsFlags
	var markdown bool
	cmd := &cobra.Command{
		Use:   "coverage --against FILE MANIFEST...",
		Short: "Say which images of some workloads a bundle, lock or receipt lacks, and what the bake saved",
		Long: `Coverage lists each image of the workloads that FILE lacks, under the exact name and for the platform that the
pod will ask for, and exits 1 if there is any. A MANIFEST is as for "prebake images".
An image that the spec's "ignore" matches is never lacking.

It also lists each container whose pull policy is Always, which needs its registry whatever is baked.
A lock holds no aliases and no platforms, so a bundle or a receipt gives a fuller answer.

Given a dump with nodes or events, it also says which pulls the bake saved, which pulls happened anyway and why,
and which baked images nothing runs. Given pods, it reports each tag under which they run another digest than FILE has.
None of that changes the exit status.`,
		Example: `  prebake coverage --against images.tar deploy/
  kubectl get nodes,pods,daemonsets,events -A -o json | prebake coverage --against images.tar -`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := (spec.Spec{Platforms: opts.Platforms}).Normalize(); err != nil {
				return usageError{err}
			}
			loaded, err := settings.load(cmd)
			if err != nil {
				return err
			}
			opts.Ignore = loaded.Ignore
			opts.Manifests = args
			opts.Stdin = cmd.InOrStdin()
			opts.Logger = newLogger(cmd.ErrOrStderr())
			result, err := untilSignal(cmd.Context(), func() (*builder.CoverageReport, error) { return builder.Coverage(cmd.Context(), opts) })
			if err != nil {
				return err
			}
			printReport := printCoverage
			if markdown {
				printReport = printCoverageMarkdown
			}
			if err := report(cmd, result, printReport); err != nil {
				return err
			}
			if !result.Covered {
				return errReported
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&opts.Against, "against", "", "bundle, lock or receipt `FILE`")
	cmd.Flags().BoolVar(&opts.All, "all", false, "also ask for the images that flags, variables, ConfigMaps and custom resources name")
	cmd.Flags().StringArrayVar(&opts.Platforms, "platform", nil, "`OS/ARCH` of the nodes; pods that run only on others are left out (repeats; default those of the bundle or receipt)")
	_ = cmd.MarkFlagRequired("against")
	cmd.Flags().BoolVar(&markdown, "markdown", false, "print the result as Markdown, for a job's summary or a pull request")
	settings.registerFile(cmd, "that says which images to ignore")
	addJSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("json", "markdown")
	return cmd
}
