//go:build linux

package e2e_test

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

const regionalPause = "602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/pause:3.5"

func (r *rig) mustLaunch(userData string) {
	r.t.Helper()
	if result := r.Launch(userData); result.Code != 0 {
		r.t.Fatalf("bootstrap: %s", result)
	}
	r.Must("[ ! -e /var/log/ecr-was-called ]")
	r.mustRunPod()
}

func TestAL2023(t *testing.T) {
	t.Parallel()
	for _, version := range oldAndNew(t) {
		t.Run(version, func(t *testing.T) {
			r := newRig(t, version, "al2023")
			r.Boot()
			r.refuses(r.bakeCommand("--pause-name localhost/mine:1"), "nodeadm rewrites", pauseName)
			stock := r.ReadFile(testnode.ConfigFile)
			result := r.bake("--no-guard")
			if result.Flavor != builder.FlavorAL2023 || result.Verified.Proved != builder.VerifySandbox {
				t.Fatalf("got %+v", result)
			}
			r.contains(strings.Join(result.Verified.Unproved, ""), "nodeadm has not written")
			r.equal("config", r.ReadFile(testnode.ConfigFile), stock)
			r.contains(r.Must(prebake+" verify; "+prebake+" doctor"), "a sandbox ran", "healthy")
			if r.bake("--no-guard").Changed {
				t.Error("a second run changed something")
			}

			r.registry.Stop()
			r.mustLaunch("")
			local := map[bool]string{false: "--local"}[version == "1.6"]
			r.Must("crictl rmi --all; " + collect + "; " + ctr + "images import " + local + " /etc/eks/pause.tar")
			r.Await("crictl inspecti -o go-template --template '{{.status.id}}' " + pauseName + " | grep " + result.Images[0].ID)
		})
	}
}

// AWS's image comes with a pinned pause image of its own, and an archive of it.
func TestAL2023AsAWSBuildsIt(t *testing.T) {
	r := newRig(t, "2.2", "al2023")
	r.Boot()
	r.bakeLikeAL2023()
	r.Must("systemctl stop containerd")
	r.pause = r.registry.Push("pause:ours", testnode.PauseImage(t, "ours"))
	baked := r.bake("--no-guard").Images[0].ID

	r.registry.Stop()
	r.mustLaunch("")
	r.equal("the pause image", r.imageID(pauseName), baked)
	r.Must("tar -tf /etc/eks/pause.tar | grep " + strings.TrimPrefix(baked, "sha256:"))
}

func TestAL2023WithContainerdStartedByAnEarlierStep(t *testing.T) {
	r := newRig(t, "2.2", "al2023")
	r.Boot()
	r.Must("systemctl start containerd")
	result := r.bake("")
	r.contains(strings.Join(result.Verified.Unproved, ""), "nodeadm has not written")
	r.Must("systemctl is-active containerd")
	r.registry.Stop()
	r.mustLaunch("")
}

func TestAL2AndUbuntu(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ flavor, version, userData string }{
		{"al2", "1.6", ""}, {"al2", "1.7", ""}, {"ubuntu-eks", "1.7", ""}, {"ubuntu-eks", "1.7", "--nvidia"}, {"ubuntu-eks", "2.2", ""},
	} {
		t.Run(c.flavor+"-"+c.version+c.userData, func(t *testing.T) {
			r := newRig(t, c.version, c.flavor)
			r.Boot()
			const files = "find /etc/containerd /etc/eks /usr/local/share/eks /usr/local/bin -type f 2>/dev/null | sort | xargs md5sum || true"
			before := r.Must(files)
			if result := r.bake(""); string(result.Flavor) != c.flavor || len(result.Warnings) > 0 {
				t.Fatalf("got %+v", result)
			}
			r.Must(prebake + " uninstall --force")
			r.equal("after uninstall", r.Must(files), before)

			r.bake("")
			r.registry.Stop()
			r.mustLaunch(c.userData)
			r.contains(r.ReadFile(testnode.ConfigFile), pauseName)
		})
	}
}

func TestAnAliasCoversAUsersOwnTemplate(t *testing.T) {
	r := newRig(t, "1.7", "al2")
	r.Boot()
	r.Must("cp /etc/eks/containerd/containerd-config.toml /root/mine.toml")
	r.WriteFile("/root/prebake.yaml", "version: 1\npause:\n  aliases: ["+regionalPause+"]\n")
	r.bake("-f /root/prebake.yaml")
	r.registry.Stop()
	r.mustLaunch("--containerd-config-file /root/mine.toml")
	r.contains(r.ReadFile(testnode.ConfigFile), regionalPause)
}

func TestOtherRuntimesAreRefused(t *testing.T) {
	r := booted(t, "2.4")
	before := r.fingerprint()
	for name, file := range map[string]string{"k3s": "/var/lib/rancher/k3s/agent/x", "RKE2": "/etc/rancher/rke2/config.yaml"} {
		r.WriteFile(file, "")
		r.refuses(r.bakeCommand(""), name+" is not supported")
		r.Must("rm -rf /var/lib/rancher /etc/rancher")
	}
	r.equal("the node", r.fingerprint(), before)
	r.WriteFile("/etc/rancher/k3s/left-over", "")
	r.bake("--flavor generic")
}
