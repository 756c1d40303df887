package cli

import (
	"encoding/json"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/logline"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/redact"
)

func addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("json", false, "print the result as JSON")
}

// report prints a command's result: as JSON if --json asks, else through text.
// Names in a result come from files and registries, so they are made safe to show first.
func report[T any](cmd *cobra.Command, result T, text func(io.Writer, T)) error {
	if wantsJSON(cmd) {
		redact.Fields(&result, redact.Secrets)
		return writeJSON(cmd.OutOrStdout(), result)
	}
	redact.Fields(&result, redact.Value)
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

// checkedWriter is standard output. It escapes control characters, remembers the first write that failed, and writes nothing after it.
type checkedWriter struct {
	w   io.Writer
	err error
}

func (c *checkedWriter) Write(p []byte) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	if _, c.err = io.WriteString(c.w, redact.Controls(string(p))); c.err != nil {
		return 0, c.err
	}
	return len(p), nil
}

// newLogger returns a logger that writes each message as a plain line.
func newLogger(w io.Writer) *slog.Logger {
	return logline.New(w)
}
