package bundle

import (
	"context"
	"io"
)

// Interruptible returns r as a reader that fails once ctx ends, also while it waits on a silent pipe.
// It reads ahead. A read of r that is under way when it is closed is left to end by itself.
func Interruptible(ctx context.Context, r io.Reader) io.ReadCloser {
	out, in := io.Pipe()
	stop := context.AfterFunc(ctx, func() { in.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	return out
}
