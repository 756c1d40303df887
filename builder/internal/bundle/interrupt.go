package bundle

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
)

// OpenInput opens a file that a user named. It fails once ctx ends, also while a named pipe has no writer yet.
func OpenInput(ctx context.Context, path string) (*os.File, error) {
	var f *os.File
	opened := make(chan error)
	go func() {
		var err error
		f, err = os.Open(path)
		select {
		case opened <- err:
		case <-ctx.Done():
			_ = f.Close()
		}
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-opened:
		if errors.Is(err, fs.ErrNotExist) {
			return nil, failure.NotFound.Mark(err)
		}
		return f, err
	}
}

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
