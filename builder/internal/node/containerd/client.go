//go:build linux

// Package containerd talks to containerd: its content, snapshots and image records, and its CRI.
// It can also run the node's containerd privately, and read the store of one that is stopped.
package containerd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	containerd "github.com/containerd/containerd/v2/client"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Namespace is the one that CRI uses.
const Namespace = "k8s.io"

// ErrNotRunning means that nothing listens on the socket.
var ErrNotRunning = errors.New("containerd is not running")

// Client is a connection to one containerd.
type Client struct {
	api     *containerd.Client
	images  cri.ImageServiceClient
	runtime cri.RuntimeServiceClient
	root    rootfs.Root
	// dataRoot is containerd's root, as the node sees it.
	dataRoot string
	pid      int
	daemon   *daemon // if it is a private one
}

// Listener returns the process that listens on a socket: 0 if it is in another PID namespace.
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

// Connect connects to the containerd that runs on this machine, and keeps its store in dataRoot.
func Connect(ctx context.Context, address, dataRoot string) (*Client, error) {
	pid, err := Listener(ctx, address)
	if err != nil {
		return nil, err
	}
	api, err := containerd.New(address, containerd.WithDefaultNamespace(Namespace),
		containerd.WithExtraDialOpts([]grpc.DialOption{grpc.WithWriteBufferSize(chunkSize)}))
	if err != nil {
		return nil, fmt.Errorf("connecting to containerd at %s: %w", address, err)
	}
	conn := api.Conn().(*grpc.ClientConn)
	return &Client{
		api:      api,
		images:   cri.NewImageServiceClient(conn),
		runtime:  cri.NewRuntimeServiceClient(conn),
		root:     rootfs.Host,
		dataRoot: dataRoot,
		pid:      pid,
	}, nil
}

// Close ends the connection, and stops the daemon if it is a private one.
func (c *Client) Close() error {
	err := c.api.Close()
	if c.daemon != nil {
		err = errors.Join(err, c.daemon.stop())
	}
	return err
}

// local returns our path to a folder that the daemon named, which need not exist. It reports false if we see
// something else there, as in a container, or after a volume was mounted in another namespace.
func (c *Client) local(dir string) (string, bool) {
	ours, err := c.root.Path(dir)
	if err != nil {
		return "", false
	}
	if c.pid == 0 { // its view is hidden from us, but its lock shows whether the root is the one that it uses
		inRoot := strings.HasPrefix(dir+"/", c.dataRoot+"/")
		return ours, inRoot && isLocked(filepath.Join(c.dataRoot, metadataFile))
	}
	for {
		theirs, err := c.view().Stat(dir)
		if err == nil {
			mine, err := c.root.Stat(dir)
			return ours, err == nil && os.SameFile(mine, theirs)
		}
		if dir == path.Dir(dir) {
			return "", false
		}
		dir = path.Dir(dir)
	}
}

// files returns where we find the daemon's files, and whether we see them at all.
func (c *Client) files() (files, bool) {
	dataRoot, visible := c.local(c.dataRoot)
	return files{root: c.root, dataRoot: dataRoot}, visible
}

func (c *Client) sharesOurView() bool {
	_, same := c.local("/")
	return same && c.root == rootfs.Host
}

// view is the file system as the daemon sees it.
func (c *Client) view() rootfs.Root { return rootfs.Root(fmt.Sprintf("/proc/%d/root", c.pid)) }
