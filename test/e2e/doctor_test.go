//go:build linux

package e2e_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func (r *rig) doctor() builder.Diagnosis {
	r.t.Helper()
	result := r.Run(prebake + " doctor --json")
	d := decode[builder.Diagnosis](r.t, result.Stdout+result.Stderr)
	failed := slices.ContainsFunc(d.Findings, func(f builder.Finding) bool { return f.Severity == builder.SeverityError })
	if d.Healthy == failed || (result.Code == 1) != failed || result.Code > 1 {
		r.t.Fatalf("exit %d for %+v", result.Code, d)
	}
	return d
}

func find(d builder.Diagnosis, id string) (builder.Finding, bool) {
	i := slices.IndexFunc(d.Findings, func(f builder.Finding) bool { return f.ID == id })
	if i < 0 {
		return builder.Finding{}, false
	}
	return d.Findings[i], true
}

func TestDoctorFindings(t *testing.T) {
	t.Parallel()
	const (
		unpin       = ctr + "images ls -q | xargs -I{} " + ctr + "images label {} io.cri-containerd.pinned=; "
		dropLayers  = ctr + "content rm $(find /var/lib/containerd/*content/blobs -type f -size +100k -printf 'sha256:%f '); "
		native      = `printf '[plugins."io.containerd.cri.v1.images"]\nsnapshotter = "native"\n' >>/etc/containerd/config.toml; ` + restart
		kubeletFlag = `mkdir -p /var/lib/kubelet; echo 'ARGS="--v=2 --pod-infra-container-image=x/pause:1"' >/var/lib/kubelet/kubeadm-flags.env
			printf '[Service]\nExecStart=/bin/sleep infinity\n' >/etc/systemd/system/kubelet.service; `
		errorLevel, warningLevel = builder.SeverityError, builder.SeverityWarning
	)
	rename := func(name string) string {
		return "sed -i 's," + pauseName + "," + name + ",' /etc/containerd/config.toml; " + restart
	}
	for _, c := range []struct {
		id       string
		severity builder.Severity
		// bake has the flags of a bake. If it is empty, the node is prepared with ctr alone.
		bake, version, flavor string
		provoke, evidence     string
		// fixes says that the finding's fix is a command, which must clear it.
		fixes bool
	}{
		{id: "sandbox-image-absent", severity: errorLevel, provoke: "crictl rmi --all", evidence: pauseName, fixes: true},
		{id: "sandbox-image-absent", severity: errorLevel, provoke: "crictl rmi --all; systemctl stop containerd", evidence: "config.toml:4"},
		{id: "sandbox-image-unpinned", severity: warningLevel, version: "1.7", provoke: unpin, fixes: true},
		{id: "sandbox-image-unpinned", severity: warningLevel, version: "1.7", provoke: unpin + "systemctl stop containerd"},
		{id: "sandbox-image-not-unpacked", severity: warningLevel, provoke: native, evidence: "native", fixes: true},
		{id: "sandbox-image-not-unpacked", severity: errorLevel, provoke: dropLayers + native, evidence: "layers are gone", fixes: true},
		{id: "sandbox-image-damaged", severity: errorLevel, provoke: emptyPause, evidence: "/pause", fixes: true},
		{id: "sandbox-image-damaged", severity: errorLevel, provoke: dropLayers + emptyPause, evidence: "/pause", fixes: true},
		{id: "sandbox-name-needs-credentials", severity: warningLevel, provoke: rename(regionalPause), evidence: regionalPause},
		{id: "sandbox-name-untagged", severity: warningLevel, provoke: rename("localhost/kubernetes/pause"), fixes: true},
		{id: "sandbox-setting-overridden", severity: warningLevel, evidence: "/etc/containerd/nvidia.toml:3 wins", provoke: `sed -i '1a imports = ["nvidia.toml"]' /etc/containerd/config.toml
			printf 'version = 3\n[plugins."io.containerd.cri.v1.images".pinned_images]\nsandbox = "x.invalid/pause:1"\n' >/etc/containerd/nvidia.toml; ` + restart, fixes: true},
		{id: "sandbox-setting-changed", severity: warningLevel, bake: "--no-guard", provoke: rename("x.invalid/pause:1")},
		{id: "template-not-baked", severity: warningLevel, bake: "--no-guard", version: "1.7", flavor: "al2", provoke: "sed -i s," + pauseName + ",SANDBOX_IMAGE, /etc/eks/containerd/containerd-config.toml"},
		{id: "cri-disabled", severity: errorLevel, provoke: `echo 'disabled_plugins = ["cri"]' >/etc/containerd/config.toml; systemctl restart containerd`, fixes: true},
		{id: "cri-unavailable", severity: errorLevel, version: "1.7", evidence: "absent", provoke: `printf '[plugins."io.containerd.grpc.v1.cri".containerd]\ndefault_runtime_name = "absent"\n' >>/etc/containerd/config.toml; systemctl restart containerd`},
		{id: "config-invalid", severity: errorLevel, provoke: "echo '[oops' >>/etc/containerd/config.toml", evidence: "config.toml:11"},
		{id: "restart-pending", severity: warningLevel, provoke: "sleep 0.1; echo >>/etc/containerd/config.toml", fixes: true},
		{id: "containerd-not-running", severity: errorLevel, provoke: "systemctl stop containerd", fixes: true},
		{id: "containerd-cannot-pin", severity: warningLevel, version: "1.6", provoke: "true", evidence: "1.6.20"},
		{id: "store-unreadable", severity: errorLevel, provoke: "systemctl stop containerd; yes | head -c 99999 >/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db || true"},
		{id: "root-mounted-over", severity: errorLevel, bake: " ", provoke: mountVolume + "; ! prebake repair", fixes: true},
		{id: "pin-label-misspelt", severity: warningLevel, provoke: ctr + "images label $APP io.cri.containerd.pinned=pinned", evidence: "io.cri.containerd.pinned", fixes: true},
		{id: "pin-label-misspelt", severity: warningLevel, provoke: ctr + "images label $APP io.cri-containerd.pinned=true", evidence: "pinned=true", fixes: true},
		{id: "kubelet-removed-flag", severity: warningLevel, provoke: kubeletFlag, evidence: "kubeadm-flags.env:1", fixes: true},
		{id: "kubelet-removed-flag", severity: errorLevel, provoke: kubeletFlag + `printf '#!/bin/sh\necho Kubernetes v1.35.0\n' >/usr/bin/kubelet; chmod +x /usr/bin/kubelet`},
		{id: "dockershim-link-missing", severity: errorLevel, bake: "--dockershim-socket", provoke: "rm /var/run/dockershim.sock", fixes: true},
		{id: "guard-not-running", severity: warningLevel, bake: " ", provoke: "systemctl stop prebake-guard", fixes: true},
		{id: "baked-image-incomplete", severity: errorLevel, bake: "--no-guard", provoke: "crictl rmi $APP", evidence: "the image is missing", fixes: true},
		{id: "baked-image-incomplete", severity: warningLevel, bake: "--no-guard", provoke: ctr + "images label $APP io.cri-containerd.pinned=", evidence: "the pin", fixes: true},
		{id: "baked-name-moved", severity: warningLevel, bake: "--no-guard", provoke: ctr + "images tag --force " + pauseName + " $APP", fixes: true},
		{id: "kept-blob-damaged", severity: warningLevel, bake: "--no-guard", provoke: "rm $(find /var/lib/prebake/blobs -type f | head -n 1)", evidence: "is missing"},
		{id: "receipt-unreadable", severity: warningLevel, bake: "--no-guard", provoke: "echo { >/var/lib/prebake/receipt.json", fixes: true},
	} {
		t.Run(c.id, func(t *testing.T) {
			if c.version == "" {
				c.version = "2.4"
			}
			r := newRig(t, c.version, c.flavor)
			r.Boot()
			if c.bake != "" {
				r.bake(c.bake + " " + r.app)
			} else {
				r.Must(ctr + "images pull --plain-http " + r.app)
				r.bakeLikeAL2023()
			}
			r.registry.Stop()
			if d := r.doctor(); len(d.Findings) > 0 && c.version != "1.6" || d.Baked != (c.bake != "") {
				t.Fatalf("on a sound node: %+v", d)
			}

			r.Must("APP=" + r.app + "\n" + c.provoke)
			d := r.doctor()
			f, ok := find(d, c.id)
			if !ok || f.Severity != c.severity || f.Fix == "" || !strings.Contains(f.Evidence, c.evidence) {
				t.Fatalf("got %+v", d.Findings)
			}
			if !c.fixes {
				return
			}
			r.Must("PATH=$PATH:/opt/stage\n" + f.Fix)
			if f, ok := find(r.doctor(), c.id); ok {
				t.Fatalf("after its fix: %+v", f)
			}
		})
	}
}

func TestDoctorsFixRepeatsTheBakesFlags(t *testing.T) {
	r := booted(t, "2.4")
	r.Must("systemctl stop containerd; cp /etc/containerd/config.toml '/etc/my own.toml'; mkdir -p /etc/rancher/k3s")
	r.WriteFile("/etc/systemd/system/containerd.service.d/own.conf", "[Service]\nExecStart=\nExecStart=/usr/bin/containerd --config '/etc/my own.toml'\n")
	const flags = "--flavor generic --config '/etc/my own.toml' --no-guard"
	r.bake(flags)
	r.Must("cp /etc/containerd/config.toml '/etc/my own.toml'")
	f, _ := find(r.doctor(), "sandbox-setting-changed")
	r.equal("the fix", f.Fix, "prebake bake "+flags+" --adopt-pause")
}

func TestDoctorChangesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.bake("--no-guard " + r.app)
		before := r.fingerprint()
		running := r.doctor()
		r.equal("the node", r.fingerprint(), before)

		const files = "find /var/lib /etc /run/containerd -printf '%p %T@\n' | sort"
		r.Must("systemctl -q disable --now containerd")
		before = r.Must(files)
		stopped := r.doctor()
		r.equal("with containerd stopped", r.Must(files), before)
		if !running.Running || stopped.Running || !stopped.Healthy || len(stopped.Findings) != len(running.Findings)+1 {
			t.Errorf("running: %+v\nstopped: %+v", running, stopped)
		}
	})
}
