// Package logline logs for people: each message as one plain line, with no secret or control character in it.
package logline

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/redact"
)

// New returns a logger that writes to w.
func New(w io.Writer) *slog.Logger {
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
	_, err := fmt.Fprintln(h.w, prefix+redact.Line(r.Message))
	return err
}
