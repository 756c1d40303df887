package bundle

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// OpenInput opens a file that a user named. It fails as soon as ctx ends, even while it waits for a named pipe to get a writer.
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

// Interruptible wraps r in a reader that fails as soon as ctx ends, even while it waits on a silent pipe. It reads ahead. Closing
// it does not interrupt a read of r that is in progress.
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
