// Package cli is the prebake command line. Each command reads flags, calls package builder, and prints.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/version"
)

// New returns the root command.
func New() *cobra.Command {
	root := &cobra.Command{
		Use:   "prebake",
		Short: "Embed container images in a machine image",
		Long: `prebake puts the pause image, and any others, into a machine image while it is built, proves that
a sandbox starts, and leaves a guard that restores them from local disk.

Results go to stdout, progress and logs to stderr.
Exit status: 0 done or healthy, 1 failed or unhealthy, 2 wrong usage.`,
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	root.AddCommand(
		newFetch(),
		newInstall(),
		newBake(),
		newVerify(),
		newDoctor(),
		newRepair(),
		newForget(),
		newUninstall(),
		newLock(),
		newInspect(),
		newPush(),
		newImages(),
		newCache(),
	)
	return root
}

// Run runs the command line and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := New()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Whatever cobra refuses before a command runs is wrong usage.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}

	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return 1
	case !started || errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "prebake: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		return 2
	case ctx.Err() != nil:
		fmt.Fprintf(stderr, "prebake: interrupted: %v\n", err)
		return 1
	}
	fmt.Fprintf(stderr, "prebake: %v\n", err)
	return 1
}

// usageError is a mistake in the command line itself.
type usageError struct{ error }

// errReported ends a command whose printed result is itself the bad news.
var errReported = errors.New("see the result")
