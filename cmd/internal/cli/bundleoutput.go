package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

// bundleOutput is the -o of a command that writes a bundle.
type bundleOutput struct{ path string }

func (o *bundleOutput) register(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&o.path, "output", "o", "", "bundle `FILE` to write; a name that ends in .zst compresses it")
	_ = cmd.MarkFlagRequired("output") // fails only for a flag that does not exist
}

// prepare checks the flag. If the bundle goes to stdout, it sends the command's result to stderr.
func (o *bundleOutput) prepare(cmd *cobra.Command) error {
	if o.path == "-" {
		return usageError{errors.New("-o needs the name of a file, such as images.tar, or /dev/stdout for a pipe")}
	}
	if !o.isStdout() {
		return nil
	}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return usageError{errors.New("-o names the terminal: pipe the bundle somewhere, or name a file")}
	}
	cmd.SetOut(cmd.ErrOrStderr())
	return nil
}

func (o *bundleOutput) isStdout() bool {
	stdout, stdoutErr := os.Stdout.Stat()
	named, err := os.Stat(o.path)
	return err == nil && stdoutErr == nil && os.SameFile(named, stdout)
}

func printChecksum(w io.Writer, info *builder.BundleInfo) {
	fmt.Fprintf(w, "%s  %s\n", info.SHA256, info.File)
}
