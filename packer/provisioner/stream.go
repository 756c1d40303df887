package provisioner

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
)

// stream reads what a function writes in the background. It ends early if that fails, or the build is cancelled.
type stream struct {
	*bufio.Reader
	cancel context.CancelFunc
	// ended is closed when the function has returned err, and before the reader can see the end.
	ended chan struct{}
	err   error
}

func startStream(ctx context.Context, write func(context.Context, io.Writer) error) *stream {
	ctx, cancel := context.WithCancel(ctx)
	r, w := io.Pipe()
	s := &stream{Reader: bufio.NewReaderSize(r, 256<<10), cancel: cancel, ended: make(chan struct{})}
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		err := write(ctx, w)
		if ctx.Err() == nil {
			s.err = err
		}
		close(s.ended)
		w.CloseWithError(cmp.Or(ctx.Err(), err))
	}()
	return s
}

// awaitStart returns when there is something to read, or the stream has ended. Most mistakes show by then.
func (s *stream) awaitStart() error {
	if _, err := s.Peek(1); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// failure returns the error with which the stream's writer failed. It returns nil if the writer is still running, or was cancelled.
func (s *stream) failure() error {
	select {
	case <-s.ended:
		return s.err
	default:
		return nil
	}
}

// close stops the function, and waits for it.
func (s *stream) close() {
	s.cancel()
	<-s.ended
}
