package doctor

import (
	"errors"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/systemd"
)

const pauseName = "localhost/kubernetes/pause:latest"

// soundNode returns the facts of a baked node on which a sandbox has just run.
func soundNode() Facts {
	blob := func(text string) ocispec.Descriptor { return ocispec.Descriptor{Digest: digest.FromString(text)} }
	pause := state.Image{Source: pauseName, Names: []string{pauseName}, Pause: true, Manifest: blob("manifest"), Config: blob("config")}
	pause.Pin = true
	observed := state.NewObserved("overlayfs")
	observed.Records[pauseName] = state.Record{Target: pause.Manifest, ID: pause.ID(), Labels: map[string]string{state.PinLabel: state.PinValue}}
	observed.Blobs[pause.Manifest.Digest], observed.Blobs[pause.Config.Digest] = state.Present, state.Present
	desired := state.Want([]state.Image{pause}, "overlayfs", nil)
	limits := distro.KubeletDiskLimits("/nonexistent")
	return Facts{
		Root:    rootfs.Host,
		Receipt: ReceiptFacts{Baked: &receipt.Receipt{PauseName: pauseName, Images: []state.Image{pause}}},
		Service: Unit{Name: "containerd.service", Status: systemd.Status{Active: "active", Enabled: true}},
		Kubelet: Unit{Name: "kubelet.service", Status: systemd.Status{Active: "active"}},
		Node: &NodeFacts{
			FlavorIsDetected: true, Booted: true, Running: true, CanPin: true, SandboxImage: pauseName, Address: "/run/c.sock",
			Config: &config.Config{Path: "/etc/c.toml", SandboxImage: config.Setting{Value: pauseName}},
		},
		Disks: []Disk{
			{Folder: "/var/lib/containerd", Device: 1, Size: 100 << 30, Free: 50 << 30, Inodes: 1000, FreeInodes: 500, Thresholds: limits.Images},
			{Folder: "/var/lib/kubelet", Device: 1, Size: 100 << 30, Free: 50 << 30, Inodes: 1000, FreeInodes: 500, Thresholds: limits.Node},
			{Folder: "/run/containerd", Device: 2, Size: 1 << 30, Free: 1 << 29},
		},
		Daemon: &DaemonFacts{Trial: Trial{Outcome: Ran}},
		Listed: observed,
		Images: &ImageFacts{Baked: desired, Sandbox: desired, Observed: observed},
	}
}

func TestRules(t *testing.T) {
	cause := errors.New("containerd's words")
	stop := func(f *Facts) {
		f.Node.Running, f.Daemon, f.Service.Active, f.Kubelet.Active = false, nil, "inactive", "inactive"
	}
	stopOnABuilder := func(f *Facts) { stop(f); f.Service.Enabled = false }
	losePause := func(f *Facts) {
		delete(f.Listed.Records, pauseName)
		f.Images.Sandbox.Images, f.Images.SandboxAbsent = nil, true
	}
	noNetwork := func(f *Facts) {
		f.Daemon.CRIFaults = []state.RuntimeFault{{Condition: "NetworkReady", Unconfigured: true}}
	}
	for _, c := range []struct {
		name   string
		change func(*Facts)
		// want lists the findings, and says is part of the first one's evidence or fix.
		want, says string
	}{
		{"a sound node", func(*Facts) {}, "", ""},
		{"no trial", func(f *Facts) { f.Daemon.Trial = Trial{} }, "error sandbox-does-not-start", ""},
		{"no trial without the image", func(f *Facts) { losePause(f); f.Daemon.Trial = Trial{} }, "error sandbox-image-absent", "prebake repair"},
		{"a failed trial", func(f *Facts) { f.Daemon.Trial = Trial{Failed, cause} }, "error sandbox-does-not-start", cause.Error()},
		{"no runc", func(f *Facts) { f.Daemon.Trial = Trial{FailedForProgram, cause} }, "error sandbox-does-not-start", "/etc/c.toml"},
		{"a full /run", func(f *Facts) { f.Daemon.Trial, f.Disks[2].Free = Trial{Failed, cause}, 0 }, "error sandbox-does-not-start", "/run/containerd is full"},
		{"old settings", func(f *Facts) { f.Daemon.Trial, f.Daemon.ChangedFile = Trial{Failed, cause}, "/etc/c.toml" }, "error sandbox-does-not-start, warning restart-pending", restart},
		{"another PID namespace", func(f *Facts) { f.Daemon.Trial = Trial{StartedUnseen, cause} }, "warning sandbox-process-unseen", ""},

		{"stopped and enabled", stop, "error containerd-not-running", "is enabled"},
		{"stopped on a builder", stopOnABuilder, "warning containerd-not-running", ""},
		{"stopped under kubelet", func(f *Facts) { stopOnABuilder(f); f.Kubelet.Active = "active" }, "error containerd-not-running", "kubelet"},
		{"stopped after nodeadm", func(f *Facts) { stopOnABuilder(f); f.Node.StartedByBoot = true }, "error containerd-not-running", ""},
		{"stopped before nodeadm", func(f *Facts) { stop(f); f.Node.AwaitsBootConfig = true }, "", ""},
		{"an empty store that the guard will fill", func(f *Facts) { stopOnABuilder(f); losePause(f); f.Receipt.Baked.Guard = true },
			"warning containerd-not-running, warning sandbox-image-absent", ""},
		{"an empty store with no guard", func(f *Facts) { stopOnABuilder(f); losePause(f) }, "error sandbox-image-absent, warning containerd-not-running", ""},

		{"a failed kubelet", func(f *Facts) { f.Kubelet.Active = "failed" }, "error kubelet-failed", "journalctl -u kubelet.service"},
		{"kubelet before kubeadm", func(f *Facts) { f.Kubelet.Active, f.Node.Kubelet.AwaitsJoin = "failed", true }, "warning kubelet-failed", ""},
		{"no CNI under kubelet", noNetwork, "warning cri-not-ready", ""},
		{"no CNI on a builder", func(f *Facts) { noNetwork(f); f.Kubelet = Unit{} }, "", ""},
		{"a runtime that is not ready", func(f *Facts) { f.Daemon.CRIFaults = []state.RuntimeFault{{Condition: "RuntimeReady"}} }, "error cri-not-ready", ""},
		{"deprecations", func(f *Facts) {
			f.Daemon.CRIFaults = []state.RuntimeFault{{Condition: "ContainerdHasNoDeprecationWarnings"}}
		}, "", ""},

		{"15% free", func(f *Facts) { f.Disks[0].Free = 15 << 30 }, "", ""},
		{"few bytes", func(f *Facts) { f.Disks[0].Free, f.Disks[1].Free = 5<<30, 5<<30 }, "error disk-pressure", "5.0% of its bytes free, and past imagefs.available<15%"},
		{"few inodes", func(f *Facts) { f.Disks[1].FreeInodes = 49 }, "error disk-pressure", "nodefs.inodesFree<5%"},
		{"few bytes with no kubelet", func(f *Facts) { f.Disks[0].Free, f.Kubelet = 14<<30, Unit{} }, "warning disk-pressure", ""},
		{"no limit on inodes", func(f *Facts) { f.Disks[0].Inodes, f.Disks[0].FreeInodes = 0, 0 }, "", ""},

		{"a config that cannot be read", func(f *Facts) { *f = Facts{Root: rootfs.Host, ConfigErr: cause} }, "error config-invalid", restart},
		{"a wrong --config", func(f *Facts) { f.Given.Config, f.Daemon.RunsOnConfig = "/a", "/it's" }, "error config-not-read", `prebake doctor --config '/it'\''s'`},
		{"a stopped guard in a tree", func(f *Facts) { f.Root, f.Node.GuardFault = "/mnt/a b", "gone" }, "warning guard-not-running", "prebake bake --root '/mnt/a b'"},
		{"another runtime's snapshotter", func(f *Facts) {
			pause := f.Images.Baked.Images[0]
			pause.Layers = []state.Layer{{DiffID: digest.FromString("layer")}}
			f.Images.Others = []OtherSnapshotter{{state.Want([]state.Image{pause}, "soci", nil), f.Listed}}
		}, "error baked-image-incomplete", "for the runtimes that use soci: its snapshot"},
		{"files that were not checked", func(f *Facts) { f.Listed.Unseen = cause }, "error files-unseen", cause.Error()},
		{"a misspelt pin", func(f *Facts) {
			f.Listed.Records["app"] = state.Record{Labels: map[string]string{"io.cri.containerd.pinned": "pinned"}}
		}, "warning pin-label-misspelt", ""},
	} {
		facts := soundNode()
		c.change(&facts)
		findings := Judge(facts)
		var got []string
		for _, f := range findings {
			got = append(got, map[Severity]string{Error: "error ", Warning: "warning "}[f.Severity]+f.ID)
		}
		if strings.Join(got, ", ") != c.want || c.says != "" && !strings.Contains(findings[0].Evidence+findings[0].Fix, c.says) {
			t.Errorf("%s: want %q that says %q, got %+v", c.name, c.want, c.says, findings)
		}
	}
}
