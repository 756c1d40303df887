//go:build linux

package e2e_test

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

const sumBootFiles = "find /etc/containerd /etc/eks /usr/local/share/eks -type f 2>/dev/null | sort | xargs md5sum || true"

func TestAL2WhoseTemplateWasCopiedEarlier(t *testing.T) {
	r := newRig(t, "1.7", "al2")
	for range 2 { // the second build starts from the first one's image
		r.Must("cp /etc/eks/containerd/containerd-config.toml " + testnode.ConfigFile)
		r.Boot()
		r.bake("")
		if r.bake("").Changed {
			t.Error("a second run changed something")
		}
		r.Shutdown()
	}
	r.Must("cp /etc/eks/containerd/containerd-config.toml " + testnode.ConfigFile) // and so may a later step
	r.registry.Stop()
	r.mustLaunch("")
	r.WriteFile("/etc/cni/net.d/10-test.conf", `{"cniVersion": "0.3.1", "name": "test", "type": "loopback"}`) // as the CNI's pod would
	r.Await("systemctl is-active kubelet; prebake doctor --strict")
}

func TestAL2WhoseKubeletWouldNotStartIsNotHealthy(t *testing.T) {
	const template = "/etc/eks/containerd/containerd-config.toml"
	r := newRig(t, "1.7", "al2")
	r.Boot()
	r.bake("")
	r.Must("sed -i /SANDBOX_IMAGE/d " + template + "; cp " + template + " " + testnode.ConfigFile)
	r.contains(r.unhealthy(""), "kubelet would not start")
}

func TestAPullHelperThatDoesNotLookFirst(t *testing.T) {
	t.Parallel()
	const blind = "#!/bin/sh -eu\n# ctr images ls; exit\ntouch /var/log/ecr-was-called\nctr -n k8s.io image pull example.invalid/pause:1\n"
	for flavor, helper := range map[string]string{
		"ubuntu-eks": "/usr/local/share/eks/pull-sandbox-image.sh",
		"al2":        "/etc/eks/containerd/pull-sandbox-image.sh",
	} {
		t.Run(flavor, func(t *testing.T) {
			r := newRig(t, "1.7", flavor)
			r.Boot()
			r.WriteFile(helper, "#!/usr/bin/python3\npull()\n")
			untouched := r.fingerprint()
			r.refuses(r.bakeCommand(""), helper)
			r.equal("the node", r.fingerprint(), untouched)

			r.WriteFile(helper, blind)
			r.Must("cp " + testnode.ConfigFile + " /root || true")
			before := r.Must(sumBootFiles)
			r.bake("")
			r.Must(prebake + " uninstall --force")
			r.equal("after uninstall", r.Must(sumBootFiles), before)

			r.bake("--no-guard")
			r.registry.Stop()
			r.mustLaunch("")

			// It still pulls an image that is absent.
			r.Must("crictl rmi --all; " + helper + " || [ -e /var/log/ecr-was-called ]; rm /var/log/ecr-was-called")

			r.WriteFile(helper, blind) // as an upgrade of its package would
			r.contains(r.Run(prebake+" doctor").Stdout, helper)
		})
	}
}

func TestAL2023WhoseNodeadmWritesNoTag(t *testing.T) {
	r := newRig(t, "2.2", "al2023")
	r.Must("sed -i s,pause:latest,pause, /usr/bin/nodeadm")
	r.Boot()
	r.bake("")
	r.mustLaunch("")
	r.Await("prebake doctor --strict")

	daemon, config := r.Must(containerdPID), r.ReadFile(testnode.ConfigFile)
	r.bake("")
	r.equal("containerd", r.Must(containerdPID), daemon)
	r.equal("the config", r.ReadFile(testnode.ConfigFile), config)

	// What a NodeConfig names, no bake can change.
	r.Launch("sed -i s,localhost/kubernetes/pause," + regionalPause + ", " + testnode.ConfigFile)
	f, _ := find(r.doctor(), "sandbox-name-needs-credentials")
	r.contains(f.Fix, "NodeConfig")
}

func TestARuntimeThatKubeletWillNotUseIsRefused(t *testing.T) {
	r := booted(t, "2.4")
	before := r.fingerprint()
	const endpoint = "--container-runtime-endpoint"
	for _, c := range []struct{ name, file, content string }{
		{"MicroK8s", "/var/snap/microk8s/current/args/containerd.toml", ""},
		{"k0s", "/etc/k0s/containerd.toml", "# k0s_managed=true\n"},
		{"CRI-O", "/var/lib/kubelet/kubeadm-flags.env", `KUBELET_KUBEADM_ARGS="` + endpoint + `=unix:///var/run/crio/crio.sock --v=2"`},
		{"cri-dockerd", "/var/lib/kubelet/config.yaml", "kind: KubeletConfiguration\ncontainerRuntimeEndpoint: unix:///var/run/cri-dockerd.sock\n"},
		{"/run/mine.sock", "/etc/default/kubelet", "KUBELET_EXTRA_ARGS='" + endpoint + " unix:///run/mine.sock'\n"},
	} {
		r.WriteFile(c.file, c.content)
		r.refuses(r.bakeCommand(""), c.name)
		r.contains(r.Run(prebake+" doctor").String(), "exit 1", c.name)
		r.Must("rm -rf " + c.file + " /var/snap /etc/k0s")
	}
	r.equal("the node", r.fingerprint(), before)

	r.WriteFile("/etc/default/kubelet", "# "+endpoint+"=unix:///run/mine.sock\nKUBELET_EXTRA_ARGS="+endpoint+"=unix:///var/run/containerd/containerd.sock\n")
	r.bake("")
	r.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS="+endpoint+"=unix:///run/mine.sock\n")
	r.contains(r.unhealthy(""), "kubelet-other-runtime", "/etc/default/kubelet:1")
}

// CRI reports whichever of an image's tags sorts first, whatever the pod asked for. The bake says which that will be.
func TestTheNameThatPodsWillReportIsForetold(t *testing.T) {
	onEach(t, func(_ *testing.T, r *rig) {
		const given = "602401143452.dkr.ecr.us-west-2.amazonaws.com/app:1"
		report := func(regions string) (warnings, reported string) {
			r.WriteFile("/root/prebake.yaml", "version: 1\nimages: [{source: "+r.app+", aliases: ["+given+"], eks_regions: ["+regions+"]}]\n")
			warnings = strings.Join(r.bake("--no-guard -f /root/prebake.yaml").Warnings, "\n")
			r.WriteFile("/root/container.json", `{"metadata": {"name": "app"}, "image": {"image": "`+given+`"}}`)
			container := r.Must("crictl create --no-pull " + r.startPod() + " /root/container.json /root/pod.json")
			return warnings, r.Must("crictl inspect -o go-template --template '{{.status.image.image}}' " + container + "; crictl rmp -fa >/dev/null")
		}
		warnings, reported := report("eu-west-1")
		r.equal("the reported name", reported, r.app)
		r.equal("warnings", warnings, "")

		warnings, reported = report("all")
		r.contains(warnings, "will show "+reported+" in their status")
	}, "2.4")
}

func TestFlatcar(t *testing.T) {
	r := newRig(t, "2.2", "")
	r.Must("rm /etc/os-release; echo ID=flatcar >/etc/os-release; install -D " + testnode.ConfigFile + " /usr/share/containerd/config.toml")
	r.WriteFile("/usr/lib/systemd/system/containerd.service.d/10-flatcar.conf",
		"[Service]\nEnvironment=CONTAINERD_CONFIG=/usr/share/containerd/config.toml\nExecStart=\nExecStart=/usr/bin/containerd --config ${CONTAINERD_CONFIG}\n")
	r.Boot()
	r.Must("mount --rbind /usr /usr; mount -o remount,bind,ro /usr")
	const flags = "--guard-path /opt/bin/prebake"
	before := r.fingerprint()
	r.refuses(r.bakeCommand(flags), "Flatcar", "CONTAINERD_CONFIG")
	r.equal("the node", r.fingerprint(), before)

	r.WriteFile("/etc/systemd/system/containerd.service.d/20-config.conf", "[Service]\nEnvironment=CONTAINERD_CONFIG="+testnode.ConfigFile+"\n")
	r.Must("systemctl daemon-reload; " + restart)
	r.bake(flags)
	r.registry.Stop()
	r.whileStopped(mountVolume)
	r.mustRunPod()
}

func TestAdoptingPauseChangesNoMoreThanItMust(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		// As on EKS: CRI pulled it under a registry's name, and has discarded its layers.
		r.Must(ctr + "images pull --plain-http " + r.pause + "; mkdir /etc/eks; " + ctr + r.export() + "/root/pause.tar " + r.pause)
		r.whileStopped("sed -i s,registry.invalid/pause:3.10," + r.pause + ", " + testnode.ConfigFile)
		r.Must(ctr + "content rm $(find /var/lib/containerd/*content/blobs -type f -size +100k -printf 'sha256:%f '); " + collect)
		r.registry.Stop()
		r.refuses(prebake+" bake --adopt-pause", "--pause-image")

		r.Must("mv /root/pause.tar /etc/eks")
		daemon, config := r.Must(containerdPID), r.ReadFile(testnode.ConfigFile)
		result := decode[builder.InstallResult](t, r.Must(prebake+" bake --json --adopt-pause"))
		r.equal("the sandbox image", result.Verified.SandboxImage, r.pause)
		r.equal("containerd", r.Must(containerdPID), daemon)
		r.equal("the config", r.ReadFile(testnode.ConfigFile), config)
		if names := r.Must(ctr + "images ls -q"); strings.Contains(names, pauseName) {
			t.Errorf("it has a new name:\n%s", names)
		}
		r.whileStopped(mountVolume)
		r.mustRunPod()

		r.Must(prebake + " bake --adopt-pause --pause-name localhost/mine:1")
		r.contains(r.ReadFile(testnode.ConfigFile), "localhost/mine:1")
		r.mustRunPod()

		// The default name is one like any other, also when a bundle carries it.
		r.Must(prebake + " fetch --adopt-pause --pause-name " + pauseName + " -o /root/bundle.tar; " + prebake + " install /root/bundle.tar")
		r.contains(r.ReadFile(testnode.ConfigFile), pauseName)
	}, "1.7", "2.4")
}
