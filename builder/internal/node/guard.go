//go:build linux

package node

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed" // the units
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Where the guard lives. Its units use nothing that systemd 219, as on AL2, lacks.
const (
	Binary      = "/usr/local/bin/prebake"
	GuardUnit   = "prebake-guard.service"
	guardFile   = "/etc/systemd/system/" + GuardUnit
	guardDropIn = "/etc/systemd/system/" + service + ".d/50-prebake.conf"
)

var (
	//go:embed prebake-guard.service
	guardText []byte
	//go:embed containerd-dropin.conf
	dropInText []byte
)

// InstallBinary copies a prebake program to [Binary], and reports whether that changed it.
func (n *Node) InstallBinary(program string) (bool, error) {
	target, err := n.Root.Path(Binary)
	if err != nil {
		return false, err
	}
	if same, err := sameContents(program, target); same || err != nil {
		return false, err
	}
	return true, n.Root.Replace(Binary, 0o755, func(w io.Writer) error { return copyFile(w, program) })
}

func sameContents(program, installed string) (bool, error) {
	want, err := os.Stat(program)
	if err != nil {
		return false, err
	}
	have, err := os.Stat(installed)
	if err != nil || have.Size() != want.Size() || os.SameFile(want, have) {
		return err == nil && os.SameFile(want, have), nil
	}
	a, b := sha256.New(), sha256.New()
	err = errors.Join(copyFile(a, program), copyFile(b, installed))
	return bytes.Equal(a.Sum(nil), b.Sum(nil)), err
}

func copyFile(w io.Writer, name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// AddGuard writes the units, and reports whether that changed them. If containerd.service is running,
// so is the guard afterwards, restarted if the units or, with newBinary, its program changed.
func (n *Node) AddGuard(ctx context.Context, newBinary bool) (bool, error) {
	wroteUnit, err := n.Root.WriteFile(guardFile, guardText, 0o644)
	if err != nil {
		return false, err
	}
	wroteDropIn, err := n.Root.WriteFile(guardDropIn, dropInText, 0o644)
	changed := wroteUnit || wroteDropIn
	if err != nil || !n.Booted() {
		return changed, err
	}
	if changed || property(ctx, service, "NeedDaemonReload") == "yes" {
		if _, err := systemctl(ctx, "daemon-reload"); err != nil {
			return changed, err
		}
	}
	if verb := "start"; n.Managed(ctx) {
		if changed || newBinary {
			verb = "restart"
		}
		_, err = systemctl(ctx, verb, GuardUnit)
	}
	return changed, err
}

// RemoveGuard stops the guard and removes its units, and reports whether there were any.
func (n *Node) RemoveGuard(ctx context.Context) (bool, error) {
	if !n.Root.Exists(guardFile) && !n.Root.Exists(guardDropIn) {
		return false, nil
	}
	if n.Booted() {
		_, _ = systemctl(ctx, "stop", GuardUnit) // it may never have been loaded
	}
	for _, name := range []string{guardDropIn, guardFile} {
		if _, err := n.Root.Remove(name); err != nil {
			return true, err
		}
	}
	_, _ = n.Root.Remove(path.Dir(guardDropIn)) // if it holds nothing else
	if !n.Booted() {
		return true, nil
	}
	_, err := systemctl(ctx, "daemon-reload")
	return true, err
}

// WhyNoGuard says what keeps an installed guard from working, or returns "".
func (n *Node) WhyNoGuard(ctx context.Context) string {
	for _, name := range []string{Binary, guardDropIn, guardFile} {
		if !n.Root.Exists(name) {
			return name + " is missing"
		}
	}
	if !n.Managed(ctx) {
		return ""
	}
	if state := property(ctx, GuardUnit, "ActiveState"); state != "active" {
		return fmt.Sprintf("%s is %s", GuardUnit, state)
	}
	return ""
}

// FindBinary returns a prebake program for a caller that named none: the node's own, else this machine's.
func (n *Node) FindBinary() (string, error) {
	if n.Root.Exists(Binary) {
		return n.Root.Path(Binary)
	}
	if program := LookPath(rootfs.Host, "prebake"); program != "" {
		return program, nil
	}
	return "", errors.New("the guard needs the prebake program, and there is none on PATH: set GuardBinary or NoGuard")
}
