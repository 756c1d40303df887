//go:build linux

package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"unicode"
)

// DockershimLink is where older VPC CNI releases look for the runtime. /var/run is /run.
const DockershimLink = "/run/dockershim.sock"

// DockershimRule makes the link at every boot, before containerd or bootstrap runs.
const DockershimRule = "/etc/tmpfiles.d/prebake-dockershim.conf"

// AddDockershim makes the link exist now and after every boot, and reports whether that changed anything.
// It never replaces a socket or a link that is there.
func (n *Node) AddDockershim() (bool, error) {
	if strings.ContainsFunc(n.Address, unicode.IsControl) || strings.ContainsAny(n.Address, `\"'`) {
		return false, fmt.Errorf("the socket's path %q has characters that tmpfiles.d would misread: rename it", n.Address)
	}
	rule := fmt.Sprintf("# Written by prebake. `prebake uninstall` removes it.\nL %s - - - - %s\n", DockershimLink, strings.ReplaceAll(n.Address, "%", "%%"))
	changed, err := n.Root.WriteFile(DockershimRule, []byte(rule), 0o644)
	if err != nil || !n.Booted() {
		return changed, err
	}
	if err := os.Symlink(n.Address, DockershimLink); !errors.Is(err, fs.ErrExist) {
		return true, err
	}
	return changed, nil
}

// RemoveDockershim removes the rule, and reports whether there was one. The link lasts until the next
// boot, as pods may be using it.
func (n *Node) RemoveDockershim() (bool, error) { return n.Root.Remove(DockershimRule) }

// WhyNoDockershim says what is wrong with a link that was asked for, or returns "".
func (n *Node) WhyNoDockershim() string {
	if !n.Root.Exists(DockershimRule) {
		return DockershimRule + " is missing"
	}
	if !n.Booted() {
		return ""
	}
	link, _ := n.Root.Path(DockershimLink)
	socket, _ := n.Root.Path(n.Address)
	if link != socket {
		return fmt.Sprintf("/var%s is not a link to %s", DockershimLink, n.Address)
	}
	return ""
}
