//go:build linux

package e2e_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

const (
	dataPartitionType = "626f7474-6c65-6474-6861-726d61726b73"
	bottlerocketPause = "localhost/kubernetes/pause:0.1.0"
)

// partition is a script that sets start and size, in bytes, to those of the partition that has Bottlerocket's name.
func partition(disk string) string {
	return `read -r start size < <(partx -g -b -o START,SIZE,NAME ` + disk + ` | awk '$3 == "BOTTLEROCKET-DATA" { print $1 * 512, $2 }'); `
}

// judgeBottlerocketDisk has sgdisk and xfs_repair look at a disk.
func (r *runner) judgeBottlerocketDisk(disk string) {
	r.t.Helper()
	sgdisk := testnode.Tool(r.t, "sgdisk")
	r.contains(r.sh(sgdisk+" --verify "+disk), "No problems found")
	r.contains(r.sh(sgdisk+" --info 1 "+disk),
		strings.ToUpper(dataPartitionType), "5B94E8DF-28B8-485C-9D19-362263B5944C", "First sector: 2048 ", "'BOTTLEROCKET-DATA'")
	r.sh(partition(disk) + `loop=$(losetup --find --show --read-only --offset $start --sizelimit $size ` + disk + `)
		trap "losetup --detach $loop" EXIT
		xfs_repair -n $loop`)
}

func (r *runner) wantKubeletToKeepAndRunTheApp() {
	r.t.Helper()
	pressKubelet(r.rig, false)
	r.Must(r.isPinned(r.app))
	if err := runStaticPod(r.rig, false); err != nil {
		r.t.Fatal(err)
	}
}

func TestVolumeForBottlerocket(t *testing.T) {
	r := newRunner(t, "2.2")
	r.sh("prebake fetch --cache-dir cache -o named.tar --pause-name " + bottlerocketPause + " --pause-image " + r.pause + " " + r.app)
	r.registry.Stop()
	result := r.volume("-o data.img named.tar")
	r.equal("the proof", fmt.Sprint(result.Verified, result.Warnings), "{2 2 true []} []")
	r.equal("size, and whether it is sparse", r.sh("stat -c %s data.img; du -m data.img | awk '{ print $1 < 200 }'"), "1073741824\n1")
	r.wantNothingLeft()
	r.judgeBottlerocketDisk("data.img")
	r.contains(r.sh("prebake inventory data.img"), result.Images[1].Digest)

	// As Bottlerocket boots: systemd-repart grows the partition, which is then found by its name, mounted and grown.
	r.sh(`truncate -s 3G data.img; mkdir repart.d
		printf '[Partition]\nType=` + dataPartitionType + `\n' >repart.d/local.conf
		systemd-repart --dry-run=no --definitions=repart.d data.img`)
	local := r.Root + "/local"
	r.mount("data.img", r.sh(partition("data.img")+"echo offset=$start,sizelimit=$size"), local)
	r.equal("GiB after growing", r.sh("xfs_growfs "+local+" >/dev/null; df --output=size -BG "+local+" | tail -n 1"), "3G")
	r.contains(r.sh("xfs_info "+local), "bigtime=1", "reflink=1", "rmapbt=0")
	folders := local + "/var/lib/containerd/*/"
	labelled := testnode.Tool(t, "getfattr") + " -R -P -h -n security.selinux " + folders + ` | grep -c '="system_u:object_r:cache_t:s0"'`
	r.equal("labelled files", r.sh(labelled), r.sh("find "+folders+" | wc -l"))
	r.sh("mount --mkdir --bind " + local + "/var/lib/containerd " + r.Root + "/var/lib/containerd")

	addKubelet(r.rig)
	r.Must("sed -i 's,registry.invalid/pause:3.10," + bottlerocketPause + ",' " + testnode.ConfigFile)
	r.Boot()
	r.equal("names under localhost", r.Must(ctr+"images ls -q 'name~=^localhost'"), "")
	r.equal("what the proof left", r.Must(ctr+"containers ls -q; "+ctr+"leases ls -q; "+ctr+"snapshots ls | grep -c -v -e Committed -e KIND || true"), "0")
	r.Must(ctr + "images tag " + r.pause + " " + bottlerocketPause) // stands in for the import before each start of kubelet
	r.wantKubeletToKeepAndRunTheApp()
}

func TestVolumeOverABakedNode(t *testing.T) {
	r := newRunner(t, "2.4")
	addKubelet(r.rig)
	r.Boot()
	r.bake(r.app)
	r.Shutdown()
	r.registry.Stop()

	result := r.volume("--layout containerd -o data.img bundle.tar")
	r.equal("pause", result.PauseName, pauseName)
	r.sh("xfs_repair -n -f data.img")
	r.equal("the label", r.sh("blkid -p -s LABEL -o value data.img"), "containerd")
	r.contains(r.sh("prebake inventory data.img"), result.Images[1].Digest, "linux/"+runtime.GOARCH)
	r.mount("data.img", "rw", r.Root+"/var/lib/containerd")
	r.Must("rm -rf /var/log/journal")
	r.Boot()
	r.Must("test -e /var/lib/containerd/prebake-volume.json; " + prebake + " doctor --deep")
	r.wantKubeletToKeepAndRunTheApp()
	if journal := r.journal(); strings.Contains(journal, "restored") {
		t.Errorf("the guard found work:\n%s", journal)
	}
}

func TestStoresMoveBetweenReleases(t *testing.T) {
	t.Parallel()
	releases := []string{"1.7", "2.2", "2.4"}
	for _, reader := range releases {
		t.Run(reader, func(t *testing.T) {
			r := newRunner(t, reader)
			r.registry.Stop()
			for _, writer := range releases {
				r.useContainerd(writer)
				result := r.volume("--layout containerd -o " + writer + ".img bundle.tar")
				r.contains(result.Containerd, writer+".")
				r.equal("warnings", fmt.Sprint(result.Warnings), "[]")
				r.mount(writer+".img", "rw", r.Root+"/stores/"+writer)
			}
			r.ExpectFiles(r.app, testnode.PauseImage(t, "app"))
			r.Must("sed -i 's,registry.invalid/pause:3.10," + pauseName + ",' " + testnode.ConfigFile)
			r.Boot()
			for _, writer := range releases {
				r.Must("systemctl stop containerd; mount --bind /stores/" + writer + " /var/lib/containerd; " + restart + "; " + collect)
				r.Await(r.isPinned(r.app))
				r.mustRunPod(r.app)
			}
		})
	}
	t.Run("1.6 earns a warning", func(t *testing.T) {
		r := newRunner(t, "2.4")
		r.useContainerd("1.6")
		result := r.volume("-o data.img bundle.tar")
		r.contains(fmt.Sprint(result.Warnings, result.Verified.Unproved), "1.6.20 are not known to open", "CRI was not asked for the pins")
	})
}

func TestVolumeForAnotherArchitecture(t *testing.T) {
	r := newRunner(t, "2.4")
	foreign := "linux/arm64"
	if runtime.GOARCH == "arm64" {
		foreign = "linux/amd64"
	}
	native := "linux/" + runtime.GOARCH
	// More layers than fit in one mount by their full paths, and the last deletes a file of the first.
	layers := []v1.Layer{testnode.Layer(t, testnode.File("gone", ""), testnode.File("platform", foreign))}
	for n := range 60 {
		layers = append(layers, testnode.Layer(t, testnode.File("layer", fmt.Sprint(n))))
	}
	layers = append(layers, testnode.Layer(t, testnode.File(".wh.gone", "")))
	multi := r.registry.Push("multi:1", testregistry.Index(t,
		testregistry.Image(t, foreign, layers...),
		testregistry.Image(t, native, testnode.Layer(t, testnode.File("platform", native)))))
	r.sh(fmt.Sprintf("prebake fetch --cache-dir cache -o multi.tar --adopt-pause --platform %s --platform %s %s", native, foreign, multi))

	r.equal("the default", r.volume("-o native.img multi.tar").Platform, native)
	r.refusesVolume("--platform linux/s390x -o out/data.img multi.tar", "not for linux/s390x", native)
	result := r.volume("--layout containerd --platform " + foreign + " -o data.img multi.tar")
	r.contains(fmt.Sprint(result.Verified, result.Warnings), "{1 1 false [CRI was not asked", "no pause image")

	r.mount("data.img", "rw", r.Root+"/var/lib/containerd")
	r.Boot()
	r.Must(collect)
	r.equal("pins", r.Must(ctr+`images ls -q 'labels."io.cri-containerd.pinned"==pinned,name~=:1$'`), multi)
	r.equal("snapshots", r.Must(ctr+"snapshots ls | grep -c Committed"), "62")
	r.equal("files", r.Must(ctr+"images mount --platform "+foreign+" "+multi+" /mnt >/dev/null; cd /mnt; echo * $(cat layer platform)"),
		"layer platform 59"+foreign)
}

func TestVolumeRecordsWhoSigned(t *testing.T) {
	r := newRunner(t, "2.4")
	signer := testsign.NewCosign(t, testsign.Bundle)
	r.sign(signer, r.pause, r.app)
	key := " --cosign-key " + signer.PublicKey
	r.sh("prebake fetch --cache-dir cache -o signed.tar --pause-image " + r.pause + " " + r.app + key)
	r.volume("-o data.img signed.tar" + key)
	r.contains(r.sh("prebake inventory data.img"), signer.Identity())
}

func TestVolumeKeepsAnImagesSettings(t *testing.T) {
	r := newRunner(t, "2.4")
	r.write("prebake.yaml", fmt.Sprintf("version: 1\npause: {source: %q}\nimages: [{source: %q, pin: false, unpack: false}]\n", r.pause, r.app))
	r.sh("prebake fetch --cache-dir cache -f prebake.yaml -o loose.tar.zst")
	result := r.volume("--layout containerd -o data.img - <loose.tar.zst")
	r.equal("the proof", fmt.Sprint(result.Verified), "{1 1 true []}")
	r.mount("data.img", "ro", "mounted")
	r.equal("snapshots", r.sh("ls mounted/io.containerd.snapshotter.v1.overlayfs/snapshots | wc -l"), "1")
}

func TestVolumeLeavesNothingWhenItFails(t *testing.T) {
	t.Parallel()
	const args = "-o out/data.img bundle.tar"
	t.Run("missing tools", func(t *testing.T) {
		r := newRunner(t, "2.4")
		r.sh(`mount --bind /dev/null "$(command -v mkfs.xfs)"`)
		r.refusesVolume("--containerd ./none -o out/data.img no-such-bundle", "mkfs.xfs", "package xfsprogs", "./none", "package containerd")
	})
	t.Run("bad input", func(t *testing.T) {
		r := newRunner(t, "2.4")
		r.write("trust.yaml", "trust: [{match: '**', unsigned: true}]")
		for _, command := range []string{
			"volume -o bundle.tar bundle.tar", "volume -o bundle.tar - <bundle.tar", "volume -o trust.yaml --trust trust.yaml bundle.tar",
			"fetch --adopt-pause -o " + r.newLoop("disk", "1M"),
		} {
			r.contains(r.try("prebake "+command).Stderr, "name another file")
		}
		r.refusesVolume("-o out/data.img - < <(head -c 100000 bundle.tar)", `"damaged_bundle"`)
		r.refusesVolume("--cosign-key "+testsign.NewCosign(t, testsign.Bundle).PublicKey+" "+args, "sign")
		r.refusesVolume("-o out bundle.tar", "not a regular file")
		r.refusesVolume("--sha256 "+strings.Repeat("0", 64)+" "+args, `"damaged_bundle"`)
		r.sh("prebake fetch --cache-dir cache --since bundle.tar -o delta.tar --pause-image " + r.pause + " " + r.app)
		r.refusesVolume("-o out/data.img delta.tar", "prebake join")
		r.sh("printf damage | dd of=bundle.tar bs=1 seek=100000 conv=notrunc; echo earlier >earlier.img")
		r.refusesVolume("-o earlier.img bundle.tar", `"damaged_bundle"`)
		r.equal("the earlier file", r.sh("cat earlier.img"), "earlier")
	})
	t.Run("a full disk", func(t *testing.T) {
		r := newRunner(t, "2.4")
		r.sh("mount -t tmpfs -o size=50m tmpfs out")
		r.refusesVolume(args, "will take", `"disk_full"`)
		r.sh("mount -o remount,size=200m out")
		r.beforeStart(1, "mount -o remount,size=$(df -k --output=used "+r.dir+"/out | tr -dc 0-9)k "+r.dir+"/out")
		r.refusesVolume(args, "is full", `"disk_full"`)
	})
	t.Run("a daemon that fails", func(t *testing.T) {
		r := newRunner(t, "2.4")
		r.beforeStart(1, "echo no luck; exit 1")
		r.refusesVolume(args, "no luck")
	})
	t.Run("a proof that fails", func(t *testing.T) {
		r := newRunner(t, "2.4")
		r.beforeStart(2, "umount /run/store/*overlayfs/snapshots/*")
		r.refusesVolume(args, "proving the volume", r.app, "damaged")
		r.beforeStart(2, "rm /run/store/*/meta.db")
		r.refusesVolume(args, "proving the volume", "missing")
	})
	for _, signal := range []string{"INT", "TERM", "HUP", "KILL"} {
		t.Run(signal, func(t *testing.T) {
			r := newRunner(t, "2.4")
			for _, start := range []int{1, 2} {
				r.beforeStart(start, "kill -"+signal+" $PPID")
				if result := r.try("prebake volume " + args); result.Code == 0 {
					t.Fatalf("it went on: %s", result)
				}
				r.equal("starts", r.sh("wc -l <starts"), fmt.Sprint(start))
				r.wantNothingLeft()
			}
		})
	}
}

// Overlays catch whatever is written where a machine's own containerd keeps its files.
func TestVolumeLeavesTheMachinesContainerdAlone(t *testing.T) {
	r := newRunner(t, "2.4")
	r.sh(`mount --mkdir -t tmpfs tmpfs own
		for dir in /etc /opt /var/lib; do
			mkdir -p own/upper$dir own/work$dir
			mount -t overlay -o lowerdir=$dir,upperdir=$PWD/own/upper$dir,workdir=$PWD/own/work$dir overlay $dir
		done
		mkdir -p /etc/containerd/conf.d /run/containerd
		echo 'not TOML' | tee /etc/containerd/config.toml /etc/containerd/conf.d/a.toml /run/containerd/containerd.sock`)
	const list = "find own/upper /run -printf '%p %T@\\n' | sort"
	before := r.sh(list)
	for _, version := range []string{"1.7", "2.4"} {
		r.useContainerd(version)
		r.volume("-o data.img bundle.tar")
		r.equal("the machine's files after "+version, r.sh(list), before)
	}
}

func TestVolumeOnADevice(t *testing.T) {
	r := newRunner(t, "2.4")
	device := r.newLoop("blank", "2G")
	args := "--device " + device + " bundle.tar"
	r.beforeStart(2, "exit 1")
	r.refusesVolume(args, "proving the volume")
	r.equal("signatures after a failure", r.sh("wipefs "+device), "")

	r.useContainerd("2.4")
	r.sh("ln -s " + device + " by-name")
	result := r.volume("--device by-name bundle.tar")
	r.equal("the result", fmt.Sprint(result.Layout, result.Size, result.Verified), fmt.Sprint(builder.LayoutBottlerocket, 2<<30, " {2 2 true []}"))
	r.judgeBottlerocketDisk("blank")
	r.refusesVolume(args, "signature of PMBR and gpt")
}

func TestVolumeRefusesADeviceThatIsNotBlank(t *testing.T) {
	r := newRunner(t, "2.4")
	for _, c := range []struct{ name, prepare, undo, want string }{
		{name: "formatted", prepare: "mkfs.xfs -q $device", want: "signature of xfs"},
		{name: "swap", prepare: "mkswap $device", want: "signature of swap"},
		{name: "mounted", prepare: "mkfs.xfs -q $device; mount --mkdir -o ro $device mounted.d", undo: "umount mounted.d", want: "mounted or in use"},
		{name: "stacked", prepare: "losetup --find --show $device >upper", undo: "losetup --detach $(cat upper)", want: "in use by /dev/loop"},
		{name: "open", prepare: "exec 3<$device; sleep 600 >/dev/null 2>&1 & echo $! >pid", undo: "kill $(cat pid)", want: "in use by process"},
		{name: "small", prepare: "truncate -s 100M small; losetup --set-capacity $device", want: "make it 1GiB"},
	} {
		device := r.newLoop(c.name, "400M")
		r.sh("device=" + device + "; " + c.prepare + "; sync $device")
		t.Cleanup(func() { r.sh(c.undo) })
		written := "stat -c '%y %b' " + c.name
		before := r.sh(written)
		r.refusesVolume("--device "+device+" bundle.tar", c.want)
		r.equal("the last write to "+c.name, r.sh(written), before)
	}
	r.refusesVolume("--device bundle.tar bundle.tar", "not a block device")
	r.refusesVolume("--device none bundle.tar", "does not exist")
}
