package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"
)

// uploadSource ends an upload on cancellation, and remembers a read error, which Packer takes for the end of the file.
type uploadSource struct {
	ctx context.Context
	r   io.Reader

	mu   sync.Mutex // the communicator may still be reading when Upload has returned
	left int64
	err  error
}

func (u *uploadSource) Read(p []byte) (n int, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err == nil {
		u.err = u.ctx.Err()
	}
	if u.err == nil {
		n, u.err = u.r.Read(p)
		u.left -= int64(n)
	}
	return n, u.err
}

// finish ends the reading, and returns an error unless all was read.
func (u *uploadSource) finish() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	err := u.err
	u.err = io.EOF
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case u.left > 0:
		return fmt.Errorf("it ended %d bytes early", u.left)
	case u.left < 0:
		return errors.New("the file grew while it was sent")
	}
	return nil
}

type uploadInfo struct {
	name string
	size int64
}

func (i uploadInfo) Name() string     { return i.name }
func (i uploadInfo) Size() int64      { return i.size }
func (uploadInfo) Mode() fs.FileMode  { return 0o600 }
func (uploadInfo) ModTime() time.Time { return time.Time{} }
func (uploadInfo) IsDir() bool        { return false }
func (uploadInfo) Sys() any           { return nil }
