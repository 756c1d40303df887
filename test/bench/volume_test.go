//go:build linux

package bench_test

import (
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// volume builds Bottlerocket's layout, which is the more work, beside the node, and installs the same bundle in it.
func (r *run) volume() {
	if !r.wants("volume") {
		return
	}
	const bundle = "/var/lib/bundle.tar"
	r.fetchOnce(bundle, r.all(r.host))
	r.inTurn("volume", func() {
		r.reset() // so that no guard is taken for the program
		r.peakMemory("memory of volume", filepath.Base(r.program), func() {
			r.hostSeconds("volume", r.volumeCommand("-o data.img", bundle)+"; sync")
		})
	}, func() {
		r.reset()
		r.seconds("install", guest+" install "+bundle+"; sync")
	})
	r.node.Must("rm " + bundle)
	r.row("`volume`", "s", "volume", "install")
	r.row("peak memory of `volume`", "MB", "memory of volume")
}

// volumeCommand is for the host, and takes a bundle of the node.
func (r *run) volumeCommand(args, bundle string) string {
	testnode.ToolDir(r.b, "xfsprogs")
	return fmt.Sprintf("%s volume --containerd %s %s %s", r.program, testnode.Tool(r.b, "containerd-2.4"), args, r.node.Root+bundle)
}

// mustHost runs a script beside the node.
func (r *run) mustHost(script string) string {
	r.b.Helper()
	result := r.node.Host(exec.Command("bash", "-ec", script))
	if result.Code != 0 {
		r.b.Fatalf("%s: %s", script, result)
	}
	return result.Stdout
}
