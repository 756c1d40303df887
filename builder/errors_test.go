package builder_test

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

func TestEachKindOfErrorHasItsOwnNameAndValue(t *testing.T) {
	kinds := map[string]error{
		"not_found":        builder.ErrNotFound,
		"unauthorized":     builder.ErrUnauthorized,
		"rate_limited":     builder.ErrRateLimited,
		"damaged_bundle":   builder.ErrDamagedBundle,
		"disk_full":        builder.ErrDiskFull,
		"unsupported_node": builder.ErrUnsupportedNode,
		"locked":           builder.ErrLocked,
	}
	for name := range kinds {
		marked := failure.Kind(name).Mark(fs.ErrClosed)
		err := errors.Join(errors.New("another"), fmt.Errorf("working: %w", marked))
		if got := builder.ErrorKind(err); got != name {
			t.Errorf("an error of kind %s is named %q", name, got)
		}
		if !errors.Is(err, fs.ErrClosed) {
			t.Errorf("an error of kind %s has lost its cause", name)
		}
		for otherName, other := range kinds {
			if got := errors.Is(err, other); got != (otherName == name) {
				t.Errorf("errors.Is of %s and %s is %t", name, otherName, got)
			}
		}
	}
}

func TestTheKindOfAnUnmarkedError(t *testing.T) {
	for err, want := range map[error]string{
		nil:                                "",
		errors.New("not_found"):            "",
		&fs.PathError{Err: syscall.ENOSPC}: "disk_full",
	} {
		if got := builder.ErrorKind(err); got != want {
			t.Errorf("%v is of kind %q, want %q", err, got, want)
		}
	}
}
