//go:build linux

package process

import (
	"fmt"
	"testing"
)

func TestAnOwnerIsGoneOnlyIfThatIsCertain(t *testing.T) {
	me := self()
	label := func(started int64, boot, namespace string) map[string]string {
		return map[string]string{OwnerLabel: fmt.Sprintf("%d %d %s %s", me.pid, started, boot, namespace)}
	}
	for name, c := range map[string]struct {
		daemon int
		labels map[string]string
		gone   bool
	}{
		"this process":                    {me.pid, OwnerLabels(), false},
		"an earlier process with its PID": {me.pid, label(me.started-1, me.boot, me.namespace), true},
		"an earlier boot":                 {me.pid, label(me.started, "other", me.namespace), true},
		"another PID namespace":           {me.pid, label(me.started-1, me.boot, "pid:[1]"), false},
		"the daemon cannot be seen":       {0, label(me.started, "other", me.namespace), false},
	} {
		if got := OwnerIsGone(c.daemon, c.labels); got != c.gone {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
