package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

func newCoverage() *cobra.Command {
	var opts builder.CoverageOptions
	cmd := &cobra.Command{
		Use:   "coverage --against FILE MANIFEST...",
		Short: "Say which images of some workloads a bundle, lock or receipt lacks",
		Long: `Coverage lists each image of the workloads that FILE lacks, under the very name and for the platform that the
pod will ask for, and exits 1 if there is any. A MANIFEST is as for "prebake images".

It also lists each container whose pull policy is Always, which needs its registry whatever is baked.
A lock holds no aliases and no platforms, so a bundle or a receipt gives a fuller answer.`,
		Example: `  prebake coverage --against images.tar deploy/
  kubectl get ds,deploy,sts,pods -A -o json | prebake coverage --against images.tar -`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := (spec.Spec{Platforms: opts.Platforms}).Normalize(); err != nil {
				return usageError{err}
			}
			opts.Manifests = args
			opts.Stdin = cmd.InOrStdin()
			opts.Logger = newLogger(cmd.ErrOrStderr())
			result, err := untilSignal(cmd.Context(), func() (*builder.CoverageReport, error) { return builder.Coverage(cmd.Context(), opts) })
			if err != nil {
				return err
			}
			if err := report(cmd, result, printCoverage); err != nil {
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
	addJSONFlag(cmd)
	return cmd
}

func printCoverage(w io.Writer, r *builder.CoverageReport) {
	lacking := printUncovered(w, "lacking", r.Lacking)
	pulled := printUncovered(w, "always pulled", r.AlwaysPulled)
	if r.Covered {
		fmt.Fprintf(w, "%s has %d of %d images.\n", r.Against, r.Images, r.Images)
	} else {
		fmt.Fprintf(w, "%s lacks %d of %d images.\n", r.Against, lacking, r.Images)
	}
	if pulled > 0 {
		fmt.Fprintln(w, "A pod whose pull policy is Always needs its registry even for a baked image: set imagePullPolicy to IfNotPresent.")
	}
	if len(r.Platforms) == 0 {
		fmt.Fprintf(w, "Platforms were not checked, as this %s states none.\n", r.Kind)
	}
	if r.Kind == "lock" && !r.Covered {
		fmt.Fprintln(w, "A lock holds no aliases, and no names of local files' images: if you use those, check against the bundle.")
	}
}

// printUncovered prints each image once, with the places that ask for it, and returns how many images there are.
func printUncovered(w io.Writer, label string, places []builder.Uncovered) (images int) {
	sorted := slices.SortedStableFunc(slices.Values(places), func(a, b builder.Uncovered) int { return cmp.Compare(a.Image, b.Image) })
	for i, place := range sorted {
		if i == 0 || place.Image != sorted[i-1].Image {
			images++
			fmt.Fprintf(w, "%s  %s\n", label, place.Image)
			if len(place.Similar) > 0 {
				fmt.Fprintf(w, "    there is only %s\n", strings.Join(place.Similar, ", "))
			}
		}
		fmt.Fprintf(w, "    %s\n", describePlace(place))
	}
	return images
}

func describePlace(place builder.Uncovered) string {
	text := fmt.Sprintf("%s:%d: %s", place.File, place.Line, cmp.Or(place.Object, "a pod template"))
	if place.Namespace != "" {
		text += " in " + place.Namespace
	}
	if place.Container != "" {
		text += fmt.Sprintf(", %q", place.Container)
	}
	if len(place.Platforms) > 0 {
		text += ", for " + strings.Join(place.Platforms, ", ")
	}
	return text
}
