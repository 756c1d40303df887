//go:build linux

// Package disk_test bakes disk images, snapshots and AMIs with the prebake program. A boot of the result judges them.
package disk_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testebs"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// rig is a CI runner: a folder beside a node, whose files serve as a machine image, a registry and an AWS account.
type rig struct {
	*testnode.Node
	t          *testing.T
	dir        string
	registry   *testnode.Registry
	aws        *testebs.Account
	pause, app string
}

func newRig(t *testing.T, version, flavor string) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{Node: testnode.New(t, testnode.Options{Containerd: version, Flavor: flavor}), t: t, dir: t.TempDir()}
	testnode.ToolDir(t, "sgdisk")
	testnode.ToolDir(t, "xfsprogs")
	r.registry = r.Registry()
	r.aws = testebs.New(t, r.Listen())
	r.pause = r.registry.Push("pause:3.10", testnode.PauseImage(t, "pause"))
	r.app = r.push("app:1")
	r.sh("mkdir scratch; ln -s " + testnode.Tool(t, "containerd-"+version) + " containerd")
	r.writeSpec(r.app)
	return r
}

func (r *rig) push(name string) string { return r.registry.Push(name, testnode.PauseImage(r.t, name)) }

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) writeSpec(images ...string) {
	r.sh(fmt.Sprintf(`echo '{pause: {source: "%s"}, images: ["%s"]}' >spec.yaml`, r.pause, strings.Join(images, `", "`)))
}

func (r *rig) command(script string) *exec.Cmd {
	cmd := exec.Command("bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Dir = r.dir
	cmd.Env = append(r.aws.Env(), "HOME="+r.dir, "TMPDIR="+r.path("scratch"),
		"PATH="+r.dir+":"+filepath.Dir(testnode.CLI(r.t))+":/usr/sbin:/usr/bin:/sbin:/bin")
	return cmd
}

// sh runs a script in the runner's folder, which must succeed, and returns its output.
func (r *rig) sh(script string) string {
	r.t.Helper()
	result := r.Host(r.command(script))
	if result.Code != 0 {
		r.t.Fatalf("%s: %s", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// refuses runs a script, which must exit 1, say each of words, and leave nothing behind on the runner.
func (r *rig) refuses(script string, words ...string) {
	r.t.Helper()
	result := r.Host(r.command(script))
	if result.Code != 1 {
		r.t.Fatalf("%s: want exit 1, got %s", script, result)
	}
	r.contains(result.Stderr, words...)
	r.awaitTidy()
	r.equal("temporary files", r.sh("ls -A scratch; find . -maxdepth 1 -name '.prebake-*'"), "")
}

// awaitTidy waits until no loop device shows a file of the runner, and no process has one open.
func (r *rig) awaitTidy() {
	r.t.Helper()
	r.sh(`for _ in $(seq 600); do
		left=$(grep -ls "^$PWD/.*(deleted)" /sys/block/*/loop/backing_file || true; find /proc/[0-9]*/fd -lname "$PWD/scratch/*" 2>/dev/null || true)
		if [ -z "$left" ]; then exit 0; fi
		sleep 0.1
	done
	echo "$left"; exit 1`)
}

func (r *rig) contains(text string, words ...string) {
	r.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			r.t.Fatalf("want %q in:\n%s", word, text)
		}
	}
}

func (r *rig) equal(what, got, want string) {
	r.t.Helper()
	if got != want {
		r.t.Fatalf("%s:\n got %s\nwant %s", what, got, want)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// mounted runs a script while the file system at an offset of an image file is mounted at ./mnt.
func (r *rig) mounted(file string, offset int, script string) string {
	r.t.Helper()
	return r.sh(fmt.Sprintf("mkdir -p mnt; %s; trap 'umount mnt' EXIT\n%s", testnode.MountCommand(file, offset, "mnt"), script))
}

// checkXFS has xfs_repair judge the file system at an offset of an image file.
func (r *rig) checkXFS(file string, offset int) {
	r.t.Helper()
	r.sh(fmt.Sprintf(`loop=$(losetup --find --show --read-only --offset %d %s); trap 'losetup --detach $loop' EXIT; xfs_repair -n $loop`, offset, file))
}

// bootFrom boots the node with the root of an image file in place of its own, and with the registry gone.
// crictl must then start a pod of each image.
func (r *rig) bootFrom(file string, images ...string) {
	r.t.Helper()
	r.registry.Stop()
	r.sh(testnode.MountCommand(file, testnode.RootOffset, r.Root))
	if r.Flavor() == "" {
		r.Boot()
	} else if result := r.Launch(""); result.Code != 0 {
		r.t.Fatal(result)
	}
	if err := r.RunPod(images...); err != nil {
		r.t.Fatal(err)
	}
	if journal := r.Must("journalctl -o cat -t prebake -u prebake-guard; journalctl -o cat -t prebake"); strings.Contains(journal, "restored") {
		r.t.Errorf("the guard had to finish the bake:\n%s", journal)
	}
}
