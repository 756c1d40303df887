//go:build linux

package e2e_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

func TestABakeDownloadsOnlyWhatTheNodeLacks(t *testing.T) {
	r := booted(t, "2.4")
	base := baseLayer(t)
	baseSize := value[int64](t)(base.Size())
	const (
		loseStore = "crictl rmi --all; " + collect
		loseKept  = "rm -r /var/lib/prebake/blobs"
		spoilKept = "printf XXXX | dd of=$(find /var/lib/prebake/blobs -size +5M) bs=1 seek=500 conv=notrunc"
		// metadata is room for manifests and configs.
		metadata = 20_000
	)
	r.bake("--no-guard")

	for week, step := range []struct {
		name, script string
		lacks        int64
	}{
		{name: "neither has the base", script: "true", lacks: baseSize},
		{name: "both have it", script: "true"},
		{name: "only the kept copy has it", script: loseStore},
		{name: "only the store has it", script: loseKept},
		{name: "its only copy is damaged", script: loseStore + "; " + spoilKept, lacks: baseSize},
	} {
		top := programLayer(t, strconv.Itoa(week))
		ref := r.registry.Push("web:1", testnode.Image(t, base, top))
		r.Must(step.script)
		r.registry.TakeSent()
		r.bake("--no-guard " + ref)

		want := step.lacks + value[int64](t)(top.Size())
		if got := r.registry.TakeSent(); got < want || got > want+metadata {
			t.Errorf("when %s, the bake downloaded %d bytes, though the node lacked %d", step.name, got, want)
		}
		r.Must(prebake + " doctor --deep --strict")
	}
	r.registry.Stop()
	r.mustRunPod(r.registry.Host + "/web:1")
}

func TestABakeWarnsOfNamesThatSlowContainerdsStart(t *testing.T) {
	r := booted(t, "2.4")
	spec := "version: 1\nimages:\n"
	for i := range 6 {
		ref := r.registry.Push(fmt.Sprintf("app%d:1", i), testnode.PauseImage(t, "app"))
		spec += "  - {source: " + ref + ", eks_regions: [all]}\n"
	}
	r.WriteFile("/root/names.yaml", spec)
	warnings := r.bake("--dry-run -f /root/names.yaml").Warnings
	r.contains(strings.Join(warnings, "\n"), "add about 1s to every start of containerd", "list in eks_regions only")
}
