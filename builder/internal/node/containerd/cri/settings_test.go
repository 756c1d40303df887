//go:build linux

package cri

import (
	"slices"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestSettingsComeFromTheDaemon(t *testing.T) {
	const folders = `"containerdRootDir":"/data","stateDir":"/run/c/io.containerd.grpc.v1.cri"`
	const runtimes = `"defaultRuntimeName":"runc","runtimes":{"runc":{"options":{"SystemdCgroup":true}},"kata":{"snapshotter":"devmapper","options":null}}`
	snapshotters := map[string]map[string]string{"overlayfs": {"root": "/nvme/overlay"}, "soci": {"address": "/run/soci.sock"}}
	for _, c := range []struct{ name, config, imageFolder, want string }{
		{"1.x names it", `"snapshotter":"native",`, "/data/io.containerd.snapshotter.v1.native", "native"},
		{"2.x with a root_path", "", "/nvme/overlay", "overlayfs"},
		{"2.x with a proxy", "", "/data/io.containerd.snapshotter.v1.soci", "soci"},
		{"an unknown folder", "", "/elsewhere", ""},
	} {
		status := &runtimeapi.StatusResponse{Info: map[string]string{"config": "{" + folders + `,"containerd":{` + c.config + runtimes + "}}"}}
		disks := &runtimeapi.ImageFsInfoResponse{ImageFilesystems: []*runtimeapi.FilesystemUsage{{FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: c.imageFolder}}}}
		got, err := parseSettings(status, disks, snapshotters)
		if got.Snapshotter != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %+v, %v", c.name, got, err)
		}
		if err == nil && (got.Root != "/data" || got.State != "/run/c" || !got.DefaultRuntime.Options.SystemdCgroup || !slices.Equal(got.RuntimeSnapshotters, []string{"devmapper"})) {
			t.Errorf("%s: got %+v", c.name, got)
		}
	}
}
