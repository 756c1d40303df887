//go:build linux

package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// runner is a CI machine: a folder beside a node that is not booted, on that node's network and among its mounts.
type runner struct {
	*rig
	dir string
}

// newRunner returns a runner whose ./containerd is the node's, and whose bundle.tar has the rig's images.
func newRunner(t *testing.T, version string) *runner {
	t.Helper()
	r := &runner{rig: newRig(t, version, ""), dir: t.TempDir()}
	testnode.ToolDir(t, "xfsprogs")
	r.useContainerd(version)
	r.sh("prebake fetch --cache-dir cache -o bundle.tar --pause-image " + r.pause + " " + r.app + "; mkdir out")
	return r
}

func (r *runner) useContainerd(version string) {
	r.t.Helper()
	r.sh("ln -sf " + testnode.Tool(r.t, "containerd-"+version) + " containerd")
}

// beforeStart puts a script before the runner's containerd, at its first start, which fills a volume, or its second, which proves it.
func (r *runner) beforeStart(start int, script string) {
	r.t.Helper()
	r.sh("rm -f containerd starts")
	r.write("containerd", fmt.Sprintf(`#!/bin/bash
if [ "$1" != --version ]; then
  echo >>%[1]s/starts
  if [ "$(wc -l <%[1]s/starts)" = %[2]d ]; then %[3]s; fi
fi
exec -a "$0" %[4]s "$@"
`, r.dir, start, script, testnode.Tool(r.t, "containerd-"+r.version)))
}

func (r *runner) write(name, content string) {
	r.t.Helper()
	if err := os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o755); err != nil {
		r.t.Fatal(err)
	}
}

func (r *runner) try(script string) testnode.Result {
	r.t.Helper()
	cmd := exec.Command("bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Dir = r.dir
	cmd.Env = []string{
		"PATH=" + r.dir + ":" + filepath.Dir(testnode.CLI(r.t)) + ":/usr/sbin:/usr/bin:/sbin:/bin",
		"HOME=" + r.dir, "AWS_EC2_METADATA_DISABLED=true",
	}
	return r.Host(cmd)
}

// sh runs a script in the runner's folder, which must succeed, and returns its output.
func (r *runner) sh(script string) string {
	r.t.Helper()
	result := r.try(script)
	if result.Code != 0 {
		r.t.Fatalf("%s: %s", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

func (r *runner) volume(args string) builder.VolumeResult {
	r.t.Helper()
	return decode[builder.VolumeResult](r.t, r.sh("prebake volume --json "+args))
}

// refusesVolume runs the command, which must exit 1, say each of words, and leave nothing behind.
func (r *runner) refusesVolume(args string, words ...string) {
	r.t.Helper()
	result := r.try("prebake volume --json " + args)
	if result.Code != 1 {
		r.t.Fatalf("volume %s: want exit 1, got %s", args, result)
	}
	r.contains(result.Stdout+result.Stderr, words...)
	r.wantNothingLeft()
}

// wantNothingLeft finds no file in out, and waits until no loop device shows one and no daemon runs.
func (r *runner) wantNothingLeft() {
	r.t.Helper()
	r.equal("files and mounts", r.sh("ls -A out; ls -A /run | grep -v -x mount || true; grep /run/ /proc/self/mounts || true"), "")
	r.sh(`for _ in $(seq 1200); do
		left=$(grep -ls "^$PWD/out/" /sys/block/*/loop/backing_file || true; pgrep -af "^$PWD/containerd" || true)
		if [ -z "$left" ]; then exit 0; fi
		sleep 0.1
	done
	echo "$left"; exit 1`)
}

// mount mounts an image file of the runner until the test ends. Only the node and its neighbours see that.
func (r *runner) mount(file, options, dir string) {
	r.t.Helper()
	r.sh(fmt.Sprintf("mkdir -p %[3]s; mount -o loop,nouuid,%[2]s %[1]s %[3]s", file, options, dir))
}

// newLoop returns a loop device on a new blank file of the runner, which is all that a test may format.
func (r *runner) newLoop(file, size string) string {
	r.t.Helper()
	device := r.sh(fmt.Sprintf("[ ! -e %[1]s ]; truncate -s %[2]s %[1]s; losetup --find --show %[1]s", file, size))
	r.t.Cleanup(func() { r.sh("losetup --detach " + device) })
	r.equal("the file behind "+device, r.sh("losetup -n -O BACK-FILE "+device), filepath.Join(r.dir, file))
	return device
}
