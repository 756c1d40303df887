//go:build linux && amd64

package released_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

const loseTheStore = "systemctl stop containerd\nrm -r /var/lib/containerd"

// wantRestored waits for the guard, and then has crictl run the application under each of its names.
func (n node) wantRestored() {
	n.t.Helper()
	n.wantPod() // at once: the start hook restores pause
	for _, name := range appNames {
		n.Await("crictl inspecti -q " + name)
	}
	n.Await(today + " doctor")
	n.wantPod(appNames...)
}

func decode[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// The node has the release's units, receipt and kept copy, an empty store, and today's program.
func TestTodaysProgramRestoresUnderTheReleasesUnits(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.7", "2.4"} {
		t.Run(version, func(t *testing.T) {
			n := newNode(t, testnode.Options{Containerd: version})
			for _, f := range fixtureFiles(t, "node") {
				n.WriteFile("/"+f.name, string(f.data))
				n.Must(fmt.Sprintf("chmod %o /%s", f.mode, f.name))
			}
			n.Must("cp " + today + " " + guardProgram)
			n.Boot()
			n.wantRestored()
			n.Must("test -S /var/run/dockershim.sock")
			if d := decode[builder.Diagnosis](t, n.Must(today+" doctor --json")); !d.Baked || d.Repairs < 3 {
				t.Errorf("want the release's one repair and today's two in %+v", d)
			}

			n.Must("crictl rmi " + app)
			n.wantRestored()

			// Only the receipt says what the config was.
			n.Must(today + " uninstall --force")
			if got := n.ReadFile(testnode.ConfigFile); got != fixture(t, "config.toml") {
				t.Errorf("after uninstall the config is\n%s", got)
			}
			if left := n.Must("find /etc /var/lib /usr/local -name '*prebake*'"); left != "" {
				t.Errorf("uninstall left %s", left)
			}
		})
	}
}

func TestABakeOverTheReleases(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]testnode.Options{
		"generic":    {Containerd: "2.4"},
		"al2023":     {Containerd: "2.2", Flavor: "al2023"},
		"al2":        {Containerd: "1.7", Flavor: "al2"},
		"ubuntu-eks": {Containerd: "1.7", Flavor: "ubuntu-eks"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, opts)
			n.WriteFile("/root/bundle.tar", string(releasedBundle(t)))
			n.WriteFile("/root/prebake.lock", fixture(t, "prebake.lock"))
			n.Boot()
			n.Must(released + " install /root/bundle.tar")

			n.Must(n.online() + today + " bake")
			n.Must("cmp " + today + " " + guardProgram)
			if again := decode[builder.InstallResult](t, n.Must(today+" install --json /root/bundle.tar")); again.Changed {
				t.Errorf("the release's bundle and today's fetch of its lock bake different nodes: %+v", again)
			}
			n.Must(released + " doctor") // nothing here needs a newer receipt

			n.Must(loseTheStore)
			if opts.Flavor == "" {
				n.Reboot()
			} else if launch := n.Launch(""); launch.Code != 0 {
				t.Fatal(launch)
			}
			n.wantRestored()
		})
	}
}
