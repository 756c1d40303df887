package guest

import (
	"strings"
	"sync"
)

// lineWriter hands on whole lines that are not empty, without a terminal's carriage returns
// and without the heartbeats of job.sh.
type lineWriter struct {
	mu      *sync.Mutex
	onLine  func(string)
	partial strings.Builder
}

// newLineWriters returns a writer for each of a command's streams. They never call onLine at the same time.
func newLineWriters(onLine func(string)) (stdout, stderr *lineWriter) {
	mu := new(sync.Mutex)
	return &lineWriter{mu: mu, onLine: onLine}, &lineWriter{mu: mu, onLine: onLine}
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for _, b := range p {
		switch b {
		case 0, '\r':
		case '\n':
			w.flush()
		default:
			w.partial.WriteByte(b)
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.partial.Len() > 0 {
		w.onLine(w.partial.String())
		w.partial.Reset()
	}
}
