//go:build linux

package packer_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// onHost runs a script in Packer's folder, and returns its output.
func (r *rig) onHost(script string) string {
	r.t.Helper()
	cmd := exec.Command("bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Dir = r.packer.Dir
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	result := r.Host(cmd)
	if result.Code != 0 {
		r.t.Fatalf("%s: %s", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// lendXFSPrograms gives the node this machine's programs, with the libraries that they were built for.
func (r *rig) lendXFSPrograms() {
	r.t.Helper()
	for _, name := range []string{"mkfs.xfs", "xfs_repair"} {
		program := filepath.Join(testnode.ToolDir(r.t, "xfsprogs"), name)
		r.onHost(fmt.Sprintf("mkdir -p %[1]s/opt/xfs; cp -L %[2]s $(ldd %[2]s | grep -o '/[^ ]*') %[1]s/opt/xfs/", r.Root, program))
		r.WriteFile("/usr/sbin/"+name, "#!/bin/sh\nexec /opt/xfs/ld-linux* --library-path /opt/xfs /opt/xfs/"+name+" \"$@\"\n")
	}
}

// attachBlankVolume makes /dev/sdf of the booted node a link to a loop device on a new file, data.img.
func (r *rig) attachBlankVolume() {
	r.t.Helper()
	device := r.onHost("truncate -s 1G data.img; losetup --find --show data.img")
	r.t.Cleanup(func() { r.onHost("losetup --detach " + device) })
	if behind := r.onHost("losetup -n -O BACK-FILE " + device); behind != filepath.Join(r.packer.Dir, "data.img") {
		r.t.Fatalf("%s shows %s", device, behind)
	}
	r.Must("mknod /dev/loop-control c 10 237; for n in $(seq 0 127); do mknod /dev/loop$n b 7 $n; done; ln -s " + device + " /dev/sdf")
}

// testVolumeTemplate has Packer's own amazon-ebsvolume builder run the template to its end.
func testVolumeTemplate(t *testing.T, m moto) {
	file := checkoutFiles(t, "templates/amazon-ebsvolume/*.pkr.hcl")[0]
	r := newRig(t, testnode.Options{Containerd: "2.2"})
	r.lendXFSPrograms()
	r.becomeInstance(m, file, `source "amazon-ebsvolume" "data" {`)
	r.attachBlankVolume()
	image := regexp.MustCompile(`(?m)^registry\S+`).FindString(r.hostFile("images.txt"))
	r.pushAll([]string{image})

	succeeds(t, r.packer.Run("build", "."), "Filled /dev/sdf", "a container was created from: 2", "Snapshot Ready")
	r.wantNoStaging()
	r.wantUnbaked()
	if held := r.Must("ctr -n k8s.io images ls -q"); held != "" {
		t.Errorf("the guest's own containerd has %s", held)
	}
	fails(t, r.packer.Build(r.template("", `device = "/dev/sdf"`)), "holds the signature")

	// The guest now stands in for a node that has the volume.
	r.registry.Stop()
	r.Must(`mount --mkdir -o loop,offset=1M /dev/sdf /local
		systemctl stop containerd
		mount --bind /local/var/lib/containerd /var/lib/containerd
		sed -i 's,registry.invalid/pause:3.10,public.ecr.aws/` + defaultPause + `,' ` + testnode.ConfigFile + `
		systemctl start containerd`)
	if err := r.RunPod(image); err != nil {
		t.Fatal(err)
	}
}
