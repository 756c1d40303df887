package builder

import "log/slog"

// Reporting says where a call tells of its work. The zero value is silent.
type Reporting struct {
	// Logger gets steps at level Info and warnings at level Warn. Each message stands alone, with no attributes.
	Logger *slog.Logger
	// Progress is called often during long transfers, from several goroutines at once. It must not block.
	Progress func(Progress)
}

// Progress is how far one step has come.
type Progress struct {
	// Step is what is being done, such as "downloading" or "installing".
	Step string
	// Done and Total count bytes. The step is over when they are equal.
	Done, Total int64
}

func (r Reporting) logger() *slog.Logger {
	if r.Logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return r.Logger
}

// meter returns a function that reports the progress of step.
func (r Reporting) meter(step string) func(done, total int64) {
	return func(done, total int64) {
		if r.Progress != nil {
			r.Progress(Progress{Step: step, Done: done, Total: total})
		}
	}
}
