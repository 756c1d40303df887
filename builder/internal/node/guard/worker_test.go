//go:build linux

package guard

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyTheDeepCheckRunsAtIdlePriority(t *testing.T) {
	const idle = 3
	class := func() uintptr {
		priority, _, _ := unix.Syscall(unix.SYS_IOPRIO_GET, 1, 0, 0)
		return priority >> 13
	}
	before := class()
	var during uintptr
	err := atIdlePriority(func() error {
		during = class()
		return nil
	})
	if err != nil || during != idle || class() != before {
		t.Errorf("the I/O class was %d, then %d, and is %d: %v", before, during, class(), err)
	}
}
