//go:build linux

package testnode

import (
	"crypto/ed25519"
	"embed"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// SSHUser can log in at 127.0.0.1:22 with [Node.SSHKey], and may sudo without a password. Root can log in with that key too.
const SSHUser = "builder"

//go:embed all:files
var files embed.FS

// Options describe a node.
type Options struct {
	// Containerd is one of [Versions].
	Containerd string
	// Flavor is "al2023", "al2" or "ubuntu-eks": the node then has that flavour's files, as on a build
	// instance, and [Node.Launch] replays its boot. The default is a generic node, whose containerd starts
	// at boot with SystemdCgroup = true.
	Flavor string
	// OnDisk puts the node's files on the disk, not in memory.
	OnDisk bool
	// XFS puts the node's files on an XFS filesystem of their own, where [Node.PowerCut] loses what was not synced.
	XFS bool
}

// Node is a Debian 12 machine with containerd, ctr, crictl, runc and sshd, and no CNI or resolv.conf.
// Its files last across boots.
type Node struct {
	// Root is the node's file tree. Only commands run by [Node.Host] or [Node.Start] can see it.
	Root string
	// SSHKey is the file of a private key.
	SSHKey string

	t     TB
	opts  Options
	ns    namespace
	dir   string
	boot  *boot
	binds []bind
}

// A bind shows a path of the host under a name in the node.
type bind struct{ hostPath, name string }

// New makes a node that is not yet booted. It goes away when the test ends.
func New(t TB, opts Options) *Node {
	t.Helper()
	RequireRoot(t)
	containerd := ToolDir(t, "containerd-"+opts.Containerd)
	n := newNode(t, opts)
	n.mountTree()

	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		n.Bind(filepath.Join(containerd, name), "/usr/bin/"+name)
	}
	n.Bind(Tool(t, "crictl"), "/usr/bin/crictl")
	n.Must(`mv /usr/sbin/runc /usr/lib/runc && rm -f /etc/resolv.conf`)
	n.copyFiles("base")
	n.Must(`useradd -m -s /bin/bash -p '*' ` + SSHUser + `
		systemctl -q enable cgroups-writable
		systemctl -q mask systemd-logind getty.target console-getty apt-daily.timer apt-daily-upgrade.timer e2scrub_reap`)
	n.addSSHKey()
	n.addFlavor()
	if raceBuilt() {
		n.failOnRaces()
	}
	return n
}

// newNode returns a node with an empty disk, whose tree is not yet mounted.
func newNode(t TB, opts Options) *Node {
	t.Helper()
	n := &Node{t: t, opts: opts, dir: t.TempDir()}
	n.Root = filepath.Join(n.disk(), "root")
	n.ns = newNamespace(t)
	n.makeDisk()
	t.Cleanup(n.destroy)
	return n
}

func (n *Node) destroy() {
	if n.boot != nil {
		if n.t.Failed() {
			n.t.Logf("the node's journal:\n%s", n.Run("journalctl -b -o cat | grep -v level=info | tail -n 25 | cut -c1-400").Stdout)
		}
		n.kill()
	}
	_ = n.ns.do(func() error { return unix.Unmount(n.Root, unix.MNT_DETACH) })
}

// copyFiles lays a folder of the embedded files over the node.
func (n *Node) copyFiles(set string) {
	n.t.Helper()
	top := "files/" + set
	check(n.t, fs.WalkDir(files, top, func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := files.ReadFile(name)
		n.WriteFile(strings.TrimPrefix(name, top), string(data))
		return err
	}))
}

func (n *Node) addSSHKey() {
	n.t.Helper()
	_, key, err := ed25519.GenerateKey(nil)
	check(n.t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	check(n.t, err)
	public, err := ssh.NewPublicKey(key.Public())
	check(n.t, err)
	n.SSHKey = filepath.Join(n.dir, "ssh-key")
	check(n.t, os.WriteFile(n.SSHKey, pem.EncodeToMemory(block), 0o600))
	for _, home := range []string{"/root", "/home/" + SSHUser} {
		n.WriteFile(home+"/.ssh/authorized_keys", string(ssh.MarshalAuthorizedKey(public)))
	}
}

// withPath calls f with the path of one of the node's files, after making its folder if asked to.
// What a booted node has mounted for itself, such as /run and /tmp, is seen too.
func (n *Node) withPath(name string, mkdir bool, f func(path string) error) error {
	root := n.Root
	if n.boot != nil {
		root = fmt.Sprintf("/proc/%d/root", n.boot.init)
	}
	return n.ns.do(func() error {
		path, err := securejoin.SecureJoin(root, name)
		if err == nil && mkdir {
			err = os.MkdirAll(filepath.Dir(path), 0o755)
		}
		if err != nil {
			return err
		}
		return f(path)
	})
}

// WriteFile writes one of the node's files, which is executable if it starts with "#!" or is a program.
func (n *Node) WriteFile(name, content string) {
	n.t.Helper()
	mode := fs.FileMode(0o644)
	if strings.HasPrefix(content, "#!") || strings.HasPrefix(content, "\x7fELF") {
		mode = 0o755
	}
	check(n.t, n.withPath(name, true, func(path string) error { return os.WriteFile(path, []byte(content), mode) }))
}

// ReadFile returns one of the node's files.
func (n *Node) ReadFile(name string) string {
	n.t.Helper()
	var data []byte
	check(n.t, n.withPath(name, false, func(path string) (err error) {
		data, err = os.ReadFile(path)
		return err
	}))
	return string(data)
}

// Bind shows a file or folder of the host in the node, read-only. Call it before [Node.Boot].
func (n *Node) Bind(hostPath, name string) {
	n.t.Helper()
	b := bind{hostPath, name}
	n.binds = append(n.binds, b)
	n.mountBind(b)
}

func (n *Node) mountBind(b bind) {
	n.t.Helper()
	check(n.t, n.withPath(b.name, true, func(path string) error {
		info, err := os.Stat(b.hostPath)
		if err == nil && info.IsDir() {
			err = os.MkdirAll(path, 0o755)
		} else if err == nil {
			err = os.WriteFile(path, nil, 0o755)
		}
		return errors.Join(err,
			unix.Mount(b.hostPath, path, "", unix.MS_BIND, ""),
			unix.Mount("", path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	}))
}
