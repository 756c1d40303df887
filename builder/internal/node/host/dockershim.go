//go:build linux

package host

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// DockershimLink is where older VPC CNI releases look for the runtime. /var/run is /run.
const DockershimLink = "/run/dockershim.sock"

// DockershimRule makes the link at every boot, before containerd or bootstrap runs.
const DockershimRule = "/etc/tmpfiles.d/prebake-dockershim.conf"

// DockershimFiles returns the files that make the link exist now and after every boot.
func (n *Node) DockershimFiles() ([]state.File, error) {
	if strings.ContainsFunc(n.Address, unicode.IsControl) || strings.ContainsAny(n.Address, `\"'`) {
		return nil, fmt.Errorf("the socket's path %q has characters that tmpfiles.d would misread: rename it", n.Address)
	}
	rule := fmt.Sprintf("# Written by prebake. `prebake uninstall` removes it.\nL %s - - - - %s\n", DockershimLink, strings.ReplaceAll(n.Address, "%", "%%"))
	files := []state.File{{Path: DockershimRule, Mode: 0o644, Content: rootfs.Text(rule)}}
	if n.Booted() {
		files = append(files, state.File{Path: DockershimLink, LinkTo: n.Address})
	}
	return files, nil
}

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
