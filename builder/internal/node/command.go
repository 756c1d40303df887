//go:build linux

package node

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// command is containerd's command line.
type command struct {
	binary                       string
	image                        string // the running program, which an upgrade may have replaced on disk
	config, address, root, state string
}

func parseCommand(binary string, args []string, dir string) command {
	c := command{binary: binary}
	flags := map[string]*string{"c": &c.config, "config": &c.config, "a": &c.address, "address": &c.address, "root": &c.root, "state": &c.state}
	for i, arg := range args {
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if flags[name] == nil || !strings.HasPrefix(arg, "-") {
			continue
		}
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		if value = trimScheme(value); value != "" && !path.IsAbs(value) {
			value = path.Join(dir, value)
		}
		*flags[name] = value
	}
	return c
}

func trimScheme(address string) string { return strings.TrimPrefix(address, "unix://") }

// processCommand returns the command line of a process, if that is a containerd among our own files.
func processCommand(pid int) (command, bool) {
	proc := fmt.Sprintf("/proc/%d/", pid)
	cmdline, _ := os.ReadFile(proc + "cmdline")
	binary, _ := os.Readlink(proc + "exe")
	binary = strings.TrimSuffix(binary, " (deleted)")
	if !strings.HasPrefix(path.Base(binary), "containerd") {
		return command{}, false
	}
	dir, _ := os.Readlink(proc + "cwd")
	c := parseCommand(binary, strings.Split(string(cmdline), "\x00")[1:], dir)
	c.image = proc + "exe"
	return c, true
}

// LookPath returns where the node has a program, or "".
func LookPath(root rootfs.Root, name string) string {
	dirs := containerd.SystemPath + ":/opt/bin:/snap/bin"
	if root == rootfs.Host {
		dirs = os.Getenv("PATH") + ":" + dirs
	}
	for _, dir := range filepath.SplitList(dirs) {
		if info, err := root.Stat(path.Join(dir, name)); err == nil && path.IsAbs(dir) && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path.Join(dir, name)
		}
	}
	return ""
}

// output runs one of the node's programs, chrooted if the node is a tree.
func output(ctx context.Context, root rootfs.Root, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	if root != rootfs.Host {
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: string(root)}
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if said := strings.TrimSpace(stderr.String()); err != nil && said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return strings.TrimSpace(string(out)), err
}

func release(ctx context.Context, root rootfs.Root, binary string) (config.Release, error) {
	// With binfmt_misc a foreign containerd may well run, but we would install the wrong images and guard.
	if theirs, ours := machine(root, binary), machine(rootfs.Host, "/proc/self/exe"); root != rootfs.Host && theirs != elf.EM_NONE && theirs != ours {
		return config.Release{}, fmt.Errorf("the tree's %s is for %s and cannot run here, on %s: bake it on a machine of its own architecture", binary, theirs, ours)
	}
	version, err := output(ctx, root, binary, "--version")
	if err != nil {
		return config.Release{}, fmt.Errorf("the node's %s cannot run here: %w", binary, err)
	}
	return config.ParseRelease(version)
}

func machine(root rootfs.Root, program string) elf.Machine {
	if root != rootfs.Host {
		program, _ = root.Path(program)
	}
	f, err := elf.Open(program)
	if err != nil {
		return elf.EM_NONE
	}
	defer f.Close()
	return f.Machine
}
