//go:build linux

package e2e_test

import (
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

func TestTheUnitsRunTheSmallProgram(t *testing.T) {
	const (
		small   = "/usr/local/bin/prebake-guard"
		running = "readlink /proc/$(systemctl show -P MainPID prebake-guard)/exe"
	)
	r := newRig(t, "2.4", "")
	r.Bind(testnode.PlainCLI(t), "/opt/plain/prebake")
	r.Boot()
	bundle := r.fetch(r.app)
	r.registry.Stop()
	wantGuard := func(program string) {
		t.Helper()
		r.equal("the guard's program", r.Must(running), program)
		r.Must("crictl rmi " + r.app)
		r.Await(r.isPinned(r.app))
		r.Await("prebake doctor --strict")
	}

	r.Must(prebake + " install " + bundle)
	wantGuard(small)
	r.Must("/opt/plain/prebake install " + bundle + "; test ! -e " + small)
	wantGuard("/usr/local/bin/prebake")
	r.Must(prebake + " install " + bundle)
	wantGuard(small)

	// The node's own prebake carries it too.
	r.Must("rm " + small)
	r.contains(r.Run("prebake doctor").Stdout, small+" is missing")
	r.Must("prebake install " + bundle)
	wantGuard(small)

	r.Must("prebake uninstall --force")
	r.equal("what uninstall left", r.Must("find /usr/local/bin -name '*prebake*'"), "")

	// On a read-only /usr, both go to another place, or the prebake that is there serves alone.
	r.Must("cp " + prebake + " /usr/local/bin; mount --bind -o ro /usr/local/bin /usr/local/bin")
	r.Must("prebake install " + bundle)
	wantGuard("/usr/local/bin/prebake")
	r.Must("prebake install --guard-path /opt/bin/baker " + bundle)
	wantGuard("/opt/bin/baker-guard")
}
