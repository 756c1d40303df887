package cli

import (
	"encoding/json"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/logline"
)

func addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("json", false, "print the result as JSON")
}

// report prints a command's result: as JSON if --json asks, else through text.
func report[T any](cmd *cobra.Command, result T, text func(io.Writer, T)) error {
	if wantsJSON(cmd) {
		return writeJSON(cmd.OutOrStdout(), result)
	}
	text(cmd.OutOrStdout(), result) // Run notices a failed write
	return nil
}

func wantsJSON(cmd *cobra.Command) bool {
	set, _ := cmd.Flags().GetBool("json") // false for a command without the flag
	return set
}

func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// checkedWriter remembers the first write that failed, and writes nothing after it.
type checkedWriter struct {
	w   io.Writer
	err error
}

func (c *checkedWriter) Write(p []byte) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	n, err := c.w.Write(p)
	c.err = err
	return n, err
}

// newLogger returns a logger that writes each message as a plain line.
func newLogger(w io.Writer) *slog.Logger {
	return logline.New(w)
}
