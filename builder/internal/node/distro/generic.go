package distro

import (
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// generic is a node on which nothing rewrites containerd's config, as with kubeadm and image-builder.
type generic struct{}

func (generic) Name() string                                      { return "generic" }
func (generic) Matches(rootfs.Root) bool                          { return true }
func (generic) Templates(rootfs.Root) ([]string, error)           { return nil, nil }
func (generic) Unwritten(rootfs.Root, config.Release) *BootConfig { return nil }
func (generic) CheckPauseName(rootfs.Root, string) error          { return nil }
func (generic) Archive() ArchiveUse                               { return NoArchive }
func (generic) Warnings(rootfs.Root, *config.Config) []string     { return nil }
func (generic) Additions(rootfs.Root) ([]Addition, error)         { return nil, nil }
func (generic) LastingFix(rootfs.Root) string                     { return "" }
func (generic) MaySwitchTo() (snapshotter, setting string)        { return "", "" }
