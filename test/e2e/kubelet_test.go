//go:build linux

package e2e_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// addKubelet adds a kubelet that runs alone. It finds the sysctls that it wants in files bound over the real ones.
func addKubelet(r *rig) {
	r.Bind(testnode.Tool(r.t, "kubelet"), "/usr/bin/kubelet")
	r.WriteFile("/etc/kubernetes/kubelet.yaml", `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
staticPodPath: /etc/kubernetes/manifests
resolvConf: ""
imageMinimumGCAge: 1s
evictionHard: {imagefs.available: "99.9%"}
`)
	r.WriteFile("/usr/bin/start-kubelet", `#!/bin/bash
set -e
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
[ -e /dev/kmsg ] || ln -s /dev/null /dev/kmsg
exec kubelet --config /etc/kubernetes/kubelet.yaml
`)
	r.WriteFile("/etc/systemd/system/kubelet.service", "[Unit]\nAfter=containerd.service\n[Service]\nExecStart=/usr/bin/start-kubelet\n")
	// Without QoS cgroups kubelet names no slice.
	r.Must("mkdir /etc/kubernetes/manifests; sed -i 's/SystemdCgroup = true/SystemdCgroup = false/' " + testnode.ConfigFile)
}

// pressKubelet runs kubelet under disk pressure until it has deleted an unpinned image, the proof that it collects.
func pressKubelet(r *rig, ours bool) {
	bait := r.Registry().Push("bait:1", testnode.PauseImage(r.t, "bait"))
	r.Must(ctr + "images pull --plain-http " + bait + "; systemctl start kubelet")
	r.Await("! grep -F " + bait + ` <<<"$(` + ctr + `images ls -q)"`)
	r.Await("journalctl -u kubelet | grep -e 'unable to evict any pods' -e 'no pods are active to evict'")
	r.Must("systemctl stop kubelet")
	if !ours {
		return
	}
	if r.version == "1.6" {
		r.awaitJournal("restored " + r.app)
	} else if journal := r.journal(); strings.Contains(journal, "restored") {
		r.t.Fatalf("the pin did not hold:\n%s", journal)
	}
	r.Await(r.isPinned(pauseName) + " && " + r.isPinned(r.app))
}

func runStaticPod(r *rig, _ bool) error {
	r.WriteFile("/etc/kubernetes/manifests/app.yaml", `apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  hostNetwork: true
  containers: [{name: app, image: "`+r.app+`", imagePullPolicy: IfNotPresent}]
`)
	r.Must(`sed -i 's/99.9%/0%/' /etc/kubernetes/kubelet.yaml; echo imageGCHighThresholdPercent: 100 >>/etc/kubernetes/kubelet.yaml; systemctl start kubelet`)
	const running, failed = `[ -n "$(crictl ps -q --name app)" ]`, "journalctl -u kubelet | grep -e 'failed to get sandbox image' -e ErrImagePull"
	r.Await(running + " || " + failed)
	if r.Run(running).Code != 0 {
		return errors.New(r.Must(failed))
	}
	return nil
}

// The gate is on by default from Kubernetes 1.35.
func TestOnePodThatAlwaysPullsTakesNoAliasAway(t *testing.T) {
	r := newRig(t, "2.4", "")
	addKubelet(r)
	const config, alias = "/etc/kubernetes/kubelet.yaml", "registry.invalid/alias:1"
	r.WriteFile(config, strings.Replace(r.ReadFile(config), "99.9%", "0%", 1)+
		"imageGCHighThresholdPercent: 100\nfeatureGates: {KubeletEnsureSecretPulledImages: true}\n")
	r.Boot()
	r.WriteFile("/root/prebake.yaml", "version: 1\nimages: [{source: "+r.app+", aliases: ["+alias+"]}]\n")
	const unit = "/etc/systemd/system/kubelet.service"
	r.Must("mv " + unit + " /root") // a later step of the build installs it
	r.bake("-f /root/prebake.yaml")
	r.Must("mv /root/kubelet.service " + unit + "; systemctl daemon-reload")

	// runs reports whether kubelet starts a pod, or goes to the registry for its image and fails.
	runs := func(name, image, policy string) bool {
		t.Helper()
		r.WriteFile("/etc/kubernetes/manifests/"+name+".yaml", fmt.Sprintf(
			"apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec: {hostNetwork: true, containers: [{name: %[1]s, image: %q, imagePullPolicy: %s}]}\n", name, image, policy))
		running := `[ -n "$(crictl ps -q --name ` + name + `)" ]`
		r.Await(running + " || journalctl -u kubelet | grep 'ErrImagePull.*" + name + "'")
		return r.Run(running).Code == 0
	}
	r.Must("systemctl start kubelet")
	if !runs("first", r.app, "Always") || !runs("second", alias, "IfNotPresent") {
		t.Fatal("under the default policy, the alias needs its registry")
	}

	r.Must("echo 'imagePullCredentialsVerificationPolicy: AlwaysVerify' >>" + config + "; systemctl restart kubelet")
	if !runs("third", r.app, "Always") || runs("fourth", alias, "IfNotPresent") {
		t.Fatal("prebake's record defeats AlwaysVerify")
	}

	// kubelet's own record now lists one repository.
	r.Must("sed -i /AlwaysVerify/d " + config)
	r.contains(r.Run("prebake doctor").Stdout, "kubelet-record-shuts-name", alias)
	r.Must("systemctl restart kubelet")
	if !runs("fifth", alias, "IfNotPresent") {
		t.Error("a restart of kubelet does not open the alias again")
	}
}
