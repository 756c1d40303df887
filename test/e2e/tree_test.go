//go:build linux

package e2e_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// onTree runs prebake on the host, with --root pointing at the node, which is not booted.
func (r *rig) onTree(args ...string) testnode.Result {
	r.t.Helper()
	cmd := exec.Command(testnode.CLI(r.t), append(args, "--root", r.Root)...)
	cmd.Env = []string{"PATH=/usr/bin:/usr/sbin", "HOME=" + r.t.TempDir(), "AWS_EC2_METADATA_DISABLED=true"}
	return r.Host(cmd)
}

func TestBakeAMountedTree(t *testing.T) {
	t.Parallel()
	for _, version := range oldAndNew(t) {
		t.Run(version, func(t *testing.T) {
			r := newRig(t, version, "")
			// On the host, this link leads nowhere.
			r.Must("mkdir /srv/inside; mv /etc/containerd/config.toml /srv/inside; ln -s /srv/inside/config.toml /etc/containerd/config.toml")
			const list = "find /run /opt /tmp /proc /sys /dev /etc -not -path '/etc/systemd/*' | sort"
			before, mounts := r.Must(list), r.Host(exec.Command("cat", "/proc/mounts")).Stdout

			// The test node's wrapper would hide that a builder may not lower an OOM score.
			r.Must("mv /usr/sbin/runc /usr/lib/runc-wrapper; ln -s /usr/lib/runc /usr/sbin/runc")
			out := r.onTree("bake", "--json", "--pause-image", r.pause, r.app)
			if out.Code != 0 {
				t.Fatal(out)
			}
			if result := decode[builder.InstallResult](t, out.Stdout); result.Verified.Proved != builder.VerifySandbox || !result.Guard {
				t.Fatalf("got %+v", result)
			}
			r.Must("mv /usr/lib/runc-wrapper /usr/sbin/runc")
			r.contains(r.ReadFile("/srv/inside/config.toml"), pauseName)
			r.equal("files", r.Must(list), before)
			r.equal("mounts", r.Host(exec.Command("cat", "/proc/mounts")).Stdout, mounts)
			r.contains(r.onTree("doctor").Stdout, "healthy: sandbox image "+pauseName)
			r.contains(r.onTree("verify", "--verify", "containers").String(), "exit 0")

			r.registry.Stop()
			r.Boot()
			r.mustRunPod(r.app)
			if journal := r.journal(); strings.Contains(journal, "restored") {
				t.Errorf("the guard had to finish the bake:\n%s", journal)
			}
		})
	}
}

func TestATreeWhoseContainerdCannotRunIsRefused(t *testing.T) {
	r := newRig(t, "2.4", "")
	r.WriteFile("/etc/systemd/system/containerd.service.d/other.conf", "[Service]\nExecStart=\nExecStart=/opt/containerd\n")
	program := []byte(r.ReadFile("/usr/bin/true"))
	program[18], program[19] = 22, 0 // its machine is now s390x
	for content, want := range map[string]string{string(program): "EM_S390", "#!/absent\n": "cannot run here"} {
		r.WriteFile("/opt/containerd", content)
		out := r.onTree("bake", "--pause-image", r.pause)
		r.contains(out.String(), "exit 1", want)
		r.Must("[ ! -e /var/lib/prebake ]")
	}
}
