// Package distro knows the kinds of node. Each is one file, and one row of the table in this one.
// Nothing outside the package asks which kind a node is: it asks the [Kind].
package distro

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// table lists the kinds that we serve, in the order in which they are tried.
func table() []Kind {
	return []Kind{
		al2023{},
		ubuntuEKS{},
		al2{},
		generic{},
	}
}

// Kind is a kind of node. A new one embeds generic, and overrides what differs.
type Kind interface {
	// Name is what --flavor and the receipt call it.
	Name() string
	// Matches reports whether a node is of this kind.
	Matches(root rootfs.Root) bool
	// Templates returns the files that a boot script copies over containerd's config.
	Templates(root rootfs.Root) ([]string, error)
	// Additions returns the lines that the boot's own files need.
	Additions(root rootfs.Root) ([]Addition, error)
	// LastingFix says how to change a config that every boot writes anew, or returns "" if an edit of it lasts.
	LastingFix(root rootfs.Root) string
	// MaySwitchTo returns a snapshotter that the boot may turn on, and the setting that makes it, if there is one.
	MaySwitchTo() (snapshotter, setting string)
	// Unwritten returns the config that the node will write at boot, if it has never yet done so.
	Unwritten(root rootfs.Root, release config.Release) *BootConfig
	// CheckPauseName refuses a name that the node would not use once it has booted.
	CheckPauseName(root rootfs.Root, name string) error
	// Archive says whether the node keeps its pause image in [PauseArchive] too.
	Archive() ArchiveUse
	// Warnings says what at boot may still undo or bypass a bake.
	Warnings(root rootfs.Root, current *config.Config) []string
}

// BootConfig stands for a config that is written only at boot.
type BootConfig struct {
	// Writer is the program that will write it.
	Writer       string
	SandboxImage string
	// Text has the same shape, for a proof to run on.
	Text []byte
	// Lacks says what Text cannot have of the real one.
	Lacks string
}

const (
	// PauseArchive is where EKS images keep their pause image.
	PauseArchive = "/etc/eks/pause.tar"
	// ArchivedPauseName is the image's name in there.
	ArchivedPauseName = "localhost/kubernetes/pause:latest"
)

// ArchiveUse says what [PauseArchive] is to a node.
type ArchiveUse int

const (
	// NoArchive means that a bake writes none.
	NoArchive ArchiveUse = iota
	// ArchiveKept means that a bake keeps it the same image as the baked one.
	ArchiveKept
	// ArchiveNeeded also means that the boot reads it, so that uninstalling leaves it.
	ArchiveNeeded
)

// Names returns the names of the kinds.
func Names() []string {
	var names []string
	for _, kind := range table() {
		names = append(names, kind.Name())
	}
	return names
}

// Named returns the kind with a name.
func Named(name string) (Kind, error) {
	for _, kind := range table() {
		if kind.Name() == name {
			return kind, nil
		}
	}
	return nil, failure.UnsupportedNode.Mark(fmt.Errorf("this prebake knows no flavor %q: upgrade it", name))
}

// Detect tells the kind from the node's files. It refuses a node whose runtime does not read the config
// that we would edit.
func Detect(root rootfs.Root) (Kind, error) {
	for _, other := range unsupported() {
		if other.matches(root) {
			err := fmt.Errorf("%s is not supported: %s. If kubelet does use the node's own containerd, pass --flavor generic", other.name, other.why)
			return nil, failure.UnsupportedNode.Mark(err)
		}
	}
	kinds := table()
	first := slices.IndexFunc(kinds, func(kind Kind) bool { return kind.Matches(root) })
	return kinds[first], nil // the last matches any node
}

func hasAny(root rootfs.Root, names ...string) bool {
	return slices.ContainsFunc(names, root.Exists)
}

func osRelease(root rootfs.Root, key string) string {
	data, err := root.ReadFile("/etc/os-release")
	if err != nil {
		data, _ = root.ReadFile("/usr/lib/os-release")
	}
	if m := regexp.MustCompile(`(?m)^` + key + `=["']?([^"'\r\n]*)`).FindSubmatch(data); m != nil {
		return string(m[1])
	}
	return ""
}

// requireTemplate refuses a node that lacks the template that its kind renders.
func requireTemplate(root rootfs.Root, kind Kind, template string) error {
	if root.Exists(template) {
		return nil
	}
	return failure.UnsupportedNode.Mark(fmt.Errorf(
		"the flavor %s renders containerd's config from %s, which this node lacks: if nothing rewrites the config at boot, pass --flavor generic",
		kind.Name(), template))
}
