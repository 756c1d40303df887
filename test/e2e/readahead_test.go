//go:build linux

package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// fincore judges which files have been read.
func TestTheGuardReadsAheadOnceInEachBoot(t *testing.T) {
	t.Parallel()
	r := &rig{Node: testnode.New(t, testnode.Options{Containerd: "2.4", XFS: true}), t: t, version: "2.4"}
	r.Bind(testnode.CLI(t), prebake)
	r.registry = r.Registry()
	r.pause = r.registry.Push("pause:3.10", testnode.PauseImage(t, "pause"))
	content := strings.Repeat("x", 9<<20)
	wanted := r.registry.Push("wanted:1", testnode.Image(t,
		testnode.Layer(t, testnode.File("a/b/lower.data", content)), testnode.Layer(t, testnode.File("upper.data", "x"))))
	other := r.registry.Push("other:1", testnode.Image(t, testnode.Layer(t, testnode.File("other.data", content))))
	r.WriteFile("/prebake.yaml", fmt.Sprintf("images: [{source: %q, read_ahead: true}, %q]", wanted, other))
	r.Boot()
	r.bake("-f /prebake.yaml")
	r.Shutdown()

	const (
		files  = "$(find /var/lib/containerd -name '*.data')"
		forget = "for file in " + files + "; do dd if=$file iflag=nocache count=0 status=none; done"
		cached = "fincore --noheadings --raw --bytes --output FILE,RES " + files + " | sed 's,.*/,,' | sort | xargs"
	)
	r.Must("rm -rf /var/log/journal; " + forget)
	r.Boot()
	r.awaitJournal("read 9.4 MB ahead")
	page := r.Must("getconf PAGESIZE")
	r.equal("bytes in memory", r.Must(cached), fmt.Sprint("lower.data ", len(content), " other.data 0 upper.data ", page))

	// By the time that it has restored an image, the new guard has long begun.
	r.Must(forget + "; " + restart + "; crictl rmi " + pauseName)
	r.awaitJournal("restored")
	r.equal("bytes in memory after a restart", r.Must(cached), "lower.data 0 other.data 0 upper.data 0")
}
