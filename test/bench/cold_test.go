//go:build linux

package bench_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// A stand-in for a volume that is still loading from its snapshot.
const (
	coldBlock   = 512 << 10 // as in an EBS snapshot
	coldLatency = 50 * time.Millisecond
	// coldRate, in bytes a second, is that of a default gp3 volume.
	coldRate = 125 << 20
)

// coldDisk is a file, for FUSE to serve, whose every block is slow until it has been read once.
type coldDisk struct {
	fs.Inode
	file *os.File

	mu sync.Mutex
	// arrivals says when each block that was asked for is there.
	arrivals map[int64]time.Time
	// idleFrom is when all that was asked for has been sent.
	idleFrom time.Time
}

// arrival returns when a stretch is there, and starts to load what of it is not.
func (d *coldDisk) arrival(offset, length int64) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	var last time.Time
	for block := offset / coldBlock; block*coldBlock < offset+length; block++ {
		if d.arrivals[block].IsZero() {
			d.idleFrom = later(d.idleFrom, time.Now()).Add(time.Second * coldBlock / coldRate)
			d.arrivals[block] = later(d.idleFrom, time.Now().Add(coldLatency))
		}
		last = later(last, d.arrivals[block])
	}
	return last
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (d *coldDisk) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(d.file.Fd()), &stat)
	out.FromStat(&stat)
	return fs.ToErrno(err)
}

func (d *coldDisk) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, 0, fs.OK
}

func (d *coldDisk) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	time.Sleep(time.Until(d.arrival(offset, int64(len(dest)))))
	return fuse.ReadResultFd(d.file.Fd(), offset, len(dest)), fs.OK
}

func (d *coldDisk) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	n, err := d.file.WriteAt(data, offset)
	return uint32(n), fs.ToErrno(err)
}

func (d *coldDisk) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno { return fs.OK }

// onColdDisk boots the node with a disk image as containerd's root, with nothing of it loaded, and shuts it down after work.
func (r *run) onColdDisk(image string, work func()) {
	file, err := os.OpenFile(image, os.O_RDWR, 0)
	r.check(err)
	defer file.Close()
	disk := &coldDisk{file: file, arrivals: map[int64]time.Time{}}
	top := new(fs.Inode)
	dir := r.b.TempDir()
	server, err := fs.Mount(dir, top, &fs.Options{
		MountOptions: fuse.MountOptions{DirectMountStrict: true, MaxBackground: 256, ExtraCapabilities: fuse.CAP_ASYNC_DIO},
		OnAdd: func(ctx context.Context) {
			top.AddChild("disk", top.NewPersistentInode(ctx, disk, fs.StableAttr{}), false)
		},
	})
	r.check(err)
	// Only with direct I/O does a loop device pass on many reads at once.
	served := fmt.Sprintf("/proc/%d/root%s/disk", os.Getpid(), dir)
	device := strings.TrimSpace(r.mustHost("losetup --find --show --direct-io=on " + served))
	r.check(syscall.Unmount(dir, syscall.MNT_DETACH)) // the server now ends with the loop device
	store := r.node.Root + "/var/lib/containerd"
	r.mustHost(fmt.Sprintf("trap 'losetup --detach %[1]s' EXIT; mount -o noatime %[1]s %[2]s", device, store))
	defer func() {
		r.node.Shutdown()
		r.mustHost("umount " + store)
		server.Wait()
	}()
	r.node.Boot()
	work()
}

// BenchmarkColdDisk times a container's first job on a disk that loads lazily, with and without read_ahead.
func BenchmarkColdDisk(b *testing.B) {
	r := newRun(b, func(l *library) *set { return l.large(1) })
	r.rounds = min(r.rounds, 3)
	r.heading()
	const bundle = "/var/lib/bundle.tar"
	compilers := r.images(r.host)[0]
	image := filepath.Join(b.TempDir(), "data.img")
	r.fetchOnce(bundle, r.all(r.host))
	r.mustHost(r.volumeCommand("--layout containerd -o "+image, bundle))

	// The node is baked once with each setting, and gets the receipt of one or the other before each boot.
	settings := map[string]bool{"read_ahead": true, "without": false}
	for name, readAhead := range settings {
		r.node.WriteFile("/prebake.yaml", fmt.Sprintf("pause: {source: %q}\nimages: [{source: %q, read_ahead: %t}]\n", r.host+"/pause:1", compilers, readAhead))
		r.node.Must(guest + " bake -f /prebake.yaml; cp /var/lib/prebake/receipt.json /" + name)
	}
	r.node.Shutdown()

	job := ctr + "run --rm --env GOCACHE=/tmp/cache " + compilers + " job /go/bin/go list std"
	for _, delay := range []int{0, 20} {
		for range r.rounds {
			for name := range settings {
				r.node.Must("cp /" + name + " /var/lib/prebake/receipt.json")
				r.onColdDisk(image, func() {
					r.node.Must(fmt.Sprint("sleep ", delay))
					r.seconds(name, job)
					r.seconds("again", job)
				})
			}
		}
		r.row(fmt.Sprintf("`go list std` in a container, %d s after boot, with `read_ahead`", delay), "s", "read_ahead", "without")
		delete(r.samples, "read_ahead")
		delete(r.samples, "without")
	}
	r.row("the same once it has run", "s", "again")
}
