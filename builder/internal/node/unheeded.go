//go:build linux

package node

import (
	"cmp"
	"fmt"
	"path"
	"slices"
)

// ServiceConfig returns the config that containerd.service reads, if the user named another that no containerd runs on.
// That may be a slip, or a later step of the build may change the unit.
func (s *Session) ServiceConfig() string {
	n := s.Node
	isInUse := n.Running && n.ReadsOtherConfig() == ""
	if s.Config == "" || isInUse {
		return ""
	}
	unit, known := n.serviceCommand()
	templates, _ := n.Kind.Templates(n.Root) // the boot copies one of these to where the unit looks
	if !known || slices.Contains(templates, n.Config.Path) {
		return ""
	}
	return n.otherConfig(unit)
}

// ServiceAddress returns the socket that containerd.service serves, if the user named another at which nothing listens.
func (s *Session) ServiceAddress() string {
	n := s.Node
	if s.Address == "" || n.Running {
		return ""
	}
	unit, known := n.serviceCommand()
	served := path.Join("/", cmp.Or(unit.address, trimScheme(n.Config.Address.Value)))
	if !known || n.isSameFile(served, n.Address) {
		return ""
	}
	return served
}

// Unheeded says, a sentence each, which of the user's paths a containerd.service that is stopped will not use.
func (s *Session) Unheeded() []string {
	var sentences []string
	if file := s.ServiceConfig(); file != "" && !s.Node.Running {
		sentences = append(sentences, fmt.Sprintf("%s reads %s, so nothing that was seen on %s holds after a boot, unless the unit is changed",
			Service, file, s.Node.Config.Path))
	}
	if socket := s.ServiceAddress(); socket != "" {
		sentences = append(sentences, fmt.Sprintf("%s will listen at %s, so the guard will not reach it at %s, unless that is made to lead there",
			Service, socket, s.Node.Address))
	}
	return sentences
}
