package distro

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

func TestKubeletsDiskThresholds(t *testing.T) {
	const gib = 1 << 30
	for _, c := range []struct {
		name, config, flags string
		// free is out of 100 GiB, and crossed lists the thresholds for bytes that it crosses.
		free    int64
		crossed string
	}{
		{"defaults", "", "", 12 * gib, "imagefs.available<15% imageGCHighThresholdPercent=85"},
		{"as on EKS", `{"evictionHard": {"nodefs.available": "10%"}}`, "", 9 * gib, "nodefs.available<10% imageGCHighThresholdPercent=85"},
		{"merged with the defaults", "evictionHard: {nodefs.available: 20Gi}\nmergeDefaultEvictionSettings: true", "", 19 * gib, "nodefs.available<20Gi"},
		{"turned off", "evictionHard: {nodefs.available: 100%, imagefs.available: 0%}\nimageGCHighThresholdPercent: 100", "", 1, ""},
		{"flags win", "evictionHard: {nodefs.available: 90%}", "--eviction-hard=memory.available<1Gi,imagefs.available<30G", 27 * gib, "imagefs.available<30G"},
	} {
		root := rootfs.Root(t.TempDir())
		for name, text := range map[string]string{"/var/lib/kubelet/config.yaml": c.config, "/etc/default/kubelet": `ARGS="` + c.flags + `"`} {
			if _, err := root.WriteFile(name, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		limits := KubeletDiskLimits(root)
		var crossed []string
		for _, threshold := range append(limits.Node, limits.Images...) {
			if !threshold.Inodes && threshold.IsCrossed(c.free, 100*gib) {
				crossed = append(crossed, threshold.Setting)
			}
		}
		if got := strings.Join(crossed, " "); got != c.crossed {
			t.Errorf("%s: got %q, want %q", c.name, got, c.crossed)
		}
	}
}
