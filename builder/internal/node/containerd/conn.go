//go:build linux

// Package containerd connects to a containerd daemon, and finds that daemon's files on the disk.
//
// Each package beneath it has one job. store reads and changes images, cri does what kubelet would do, fsck checks
// the files behind the records, layer extracts a layer, daemon runs a private containerd, and config reads and edits
// containerd's configuration.
package containerd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/process"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// ErrNotRunning means that nothing listens on the socket.
var ErrNotRunning = errors.New("containerd is not running")

// Conn is a connection to one containerd.
type Conn struct {
	API *client.Client
	// Root is the file system of the node that the daemon belongs to.
	Root rootfs.Root
	// DataRoot is containerd's root folder, as the node sees it.
	DataRoot string
	// PID is the daemon's process, or 0 if that is in another PID namespace.
	PID int
	// Private is set if prebake started the daemon.
	Private PrivateDaemon
}

// PrivateDaemon is a containerd that prebake started, and must stop again.
type PrivateDaemon interface {
	Stop() error
	// LastWords returns the last errors in the daemon's log.
	LastWords() string
}

// writeBufferSize lets a whole chunk of a blob reach the daemon in one write.
const writeBufferSize = 512 << 10

// Listener returns the ID of the process that listens on a socket, or 0 if that process is in another PID namespace.
func Listener(ctx context.Context, address string) (pid int, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
		return 0, fmt.Errorf("%w at %s", ErrNotRunning, address)
	}
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) {
		cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err != nil || credErr != nil {
		return 0, errors.Join(err, credErr)
	}
	return int(cred.Pid), nil
}

// Connect connects to a containerd on this machine. dataRoot is that daemon's root folder.
func Connect(ctx context.Context, address, dataRoot string) (*Conn, error) {
	pid, err := Listener(ctx, address)
	if err != nil {
		return nil, err
	}
	api, err := client.New(address, client.WithDefaultNamespace(state.Namespace),
		client.WithExtraDialOpts([]grpc.DialOption{grpc.WithWriteBufferSize(writeBufferSize)}))
	if err != nil {
		return nil, fmt.Errorf("connecting to containerd at %s: %w", address, err)
	}
	return &Conn{API: api, Root: rootfs.Host, DataRoot: dataRoot, PID: pid}, nil
}

// Close ends the connection, and stops the daemon if it is a private one.
func (c *Conn) Close() error {
	err := c.API.Close()
	if c.Private != nil {
		err = errors.Join(err, c.Private.Stop())
	}
	return err
}

// Started returns when the daemon started, or the zero time if that cannot be seen from here.
func (c *Conn) Started() time.Time {
	daemon := process.Read(c.PID)
	var uptime unix.Timespec
	if !daemon.Alive() || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	const tick = 10 * time.Millisecond // USER_HZ, on every architecture that containerd has
	return time.Now().Add(time.Duration(daemon.Started+1)*tick - time.Duration(uptime.Nano()))
}
