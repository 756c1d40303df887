package cli

import (
	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

// newReporting shows logs and progress on stderr. Call stop before printing the result.
func newReporting(cmd *cobra.Command) (r builder.Reporting, stop func()) {
	return builder.Reporting{Logger: newLogger(cmd.ErrOrStderr())}, func() {}
}
