//go:build linux

package disk_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// writeTightImage writes a machine image that has too little room for a bake.
func (r *rig) writeTightImage(file string, format testnode.DiskFormat) {
	used, err := strconv.Atoi(r.sh("du -s -m " + r.Root + " | cut -f1"))
	if err != nil {
		r.t.Fatal(err)
	}
	r.WriteImage(r.path(file), format, used*106/100+100)
}

// listOthers lists the files of ./mnt, but for those that a bake is meant to add.
// containerd makes empty folders in its root at every start.
const listOthers = `cd mnt; find . -path './var/lib/containerd*' -type d -o -printf '%p %U %m\n' |
	grep -v -E '^./(var/lib/prebake|usr/local/bin/prebake|etc/systemd/system/|var/lib/containerd/io.containerd.(content|metadata|snapshotter))' | sort; cd ..`

func TestADiskGrowsAndBoots(t *testing.T) {
	t.Parallel()
	for format, version := range map[testnode.DiskFormat]string{testnode.GPTWithXFS: "2.4", testnode.MBRWithExt4: "1.7"} {
		t.Run(string(format), func(t *testing.T) {
			r := newRig(t, version, "")
			r.writeTightImage("node.img", format)
			const describe = "head -c 440 node.img | cksum; stat -c %U node.img; sgdisk -i 127 -i 128 node.img | grep -E '^(Partition|First|Last|Attr)'"
			r.sh("chown nobody node.img; prebake fetch -f spec.yaml -o bundle.tar")
			files, described := r.mounted("node.img", testnode.RootOffset, listOthers), r.sh(describe)

			// A stream must last through the growing of the disk.
			result := decode[builder.InstallResult](t, r.sh("cat bundle.tar | prebake install --json --verify containers --disk node.img -"))
			if result.Verified.Proved != builder.VerifyContainers || !result.Guard {
				t.Errorf("got %+v", result)
			}
			r.equal("the size", r.sh("stat -c %s node.img"), fmt.Sprint(1<<30))
			r.equal("the boot code, the owner and the other partitions", r.sh(describe), described)
			if after := r.mounted("node.img", testnode.RootOffset, listOthers); after != files {
				t.Errorf("the builder added:\n%s\nand removed:\n%s", added(files, after), added(after, files))
			}
			if format == testnode.GPTWithXFS {
				r.contains(r.sh("sgdisk --verify node.img"), "No problems found")
				r.checkXFS("node.img", testnode.RootOffset)
			} else {
				r.sh(fmt.Sprintf("e2fsck -f -n 'node.img?offset=%d'", testnode.RootOffset))
			}

			const identity = "stat -c '%i %y %s' node.img"
			before := r.sh(identity)
			r.contains(r.sh("prebake bake -f spec.yaml --disk node.img"), "nothing needed changing")
			r.equal("the file after a second bake", r.sh(identity), before)
			r.bootFrom("node.img", r.app)
			r.Must("[ $(df --output=pcent / | tr -dc 0-9) -lt 85 ]")
		})
	}
}

// added returns the lines of after that before lacks.
func added(before, after string) string {
	var lines strings.Builder
	for line := range strings.Lines(after) {
		if !strings.Contains(before+"\n", strings.TrimSpace(line)+"\n") {
			lines.WriteString(line)
		}
	}
	return lines.String()
}

func TestAFailureLeavesTheDiskAsItWas(t *testing.T) {
	r := newRig(t, "2.4", "")
	r.writeTightImage("node.img", testnode.GPTWithXFS)
	const identity = "stat -c '%i %y %s' node.img"
	before := r.sh(identity)

	dead := r.registry.Push("dead:1", testnode.Image(t, testnode.Layer(t, testnode.File("pause", ""))))
	r.refuses("prebake bake --disk node.img --pause-image "+dead, "exited at once")
	r.refuses("prebake install --disk node.img node.img || exit 1", "would replace the input")
	r.refuses("prebake bake -f spec.yaml --disk spec.yaml || exit 1", "would replace the input")
	r.refuses("truncate -s 8M blank.img; prebake bake -f spec.yaml --disk blank.img", "no partition table", "qemu-img")
	r.refuses("head -c 8M node.img >short.img; prebake bake -f spec.yaml --disk short.img", "cut short")
	r.refuses("loop=$(losetup --find --show -r node.img); trap 'losetup --detach $loop' EXIT; prebake bake -f spec.yaml --disk node.img", "in use by /dev/loop")
	r.equal("the file", r.sh(identity), before)

	r.mounted("node.img", testnode.RootOffset, "echo 'LABEL=var /var/ xfs defaults 0 0' >>mnt/etc/fstab")
	r.refuses("prebake bake -f spec.yaml --disk node.img", "/var, which would hide the bake")
}
