//go:build linux

package containerd

import (
	"io/fs"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestAFullDiskIsKnownWhoeverMeetsIt(t *testing.T) {
	for _, c := range []struct {
		err  error
		full bool
	}{
		{&fs.PathError{Op: "write", Path: "data", Err: syscall.ENOSPC}, true},
		{status.Error(codes.Unknown, "write ingest/data: no space left on device"), true},
		{&fs.PathError{Op: "write", Path: "data", Err: syscall.EROFS}, false},
		{nil, false},
	} {
		if got := IsDiskFull(c.err); got != c.full {
			t.Errorf("%v: got %v, want %v", c.err, got, c.full)
		}
	}
}
