package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/spf13/cobra"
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
	return slog.New(&lineHandler{w: w})
}

type lineHandler struct {
	mu sync.Mutex
	w  io.Writer
}

func (*lineHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (h *lineHandler) WithAttrs([]slog.Attr) slog.Handler             { return h }
func (h *lineHandler) WithGroup(string) slog.Handler                  { return h }

func (h *lineHandler) Handle(_ context.Context, r slog.Record) error {
	prefix := ""
	if r.Level >= slog.LevelWarn {
		prefix = "warning: "
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	_, err := fmt.Fprintln(h.w, prefix+r.Message)
	return err
}
