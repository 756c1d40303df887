package distro

import (
	"errors"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

type tree map[string]string

func (files tree) write(t *testing.T) rootfs.Root {
	t.Helper()
	root := rootfs.Root(t.TempDir())
	for name, text := range files {
		if _, err := root.WriteFile(name, []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestDetect(t *testing.T) {
	const amazon2023 = "ID=\"amzn\"\r\nVERSION_ID=\"2023\"\n"
	for _, c := range []struct {
		files tree
		want  string
	}{
		{tree{}, "generic"},
		{tree{"/etc/os-release": amazon2023}, "generic"},
		{tree{"/etc/os-release": amazon2023, "/etc/eks/bootstrap.sh": "stub"}, "al2023"},
		{tree{nodeadmBinary: "x", al2Template: "x"}, "al2023"},
		{tree{al2Template: "x", "/etc/eks/bootstrap.sh": "x"}, "al2"},
		{tree{ubuntuTemplate: "x"}, "ubuntu-eks"},
		{tree{"/usr/bin/crio": "x", "/usr/bin/containerd": "x"}, "generic"},
	} {
		kind, err := Detect(c.files.write(t))
		if err != nil || kind.Name() != c.want {
			t.Errorf("%v: got %v, %v; want %s", c.files, kind, err, c.want)
		}
	}
}

func TestOtherRuntimesAreRefusedByName(t *testing.T) {
	const usesCRIO = "A=--container-runtime-endpoint=unix:///run/crio/crio.sock"
	for _, c := range []struct {
		files tree
		want  string
	}{
		{tree{"/usr/lib/os-release": "ID_LIKE=x\nID=bottlerocket\n"}, "Bottlerocket"},
		{tree{"/usr/local/bin/k3s": "x"}, "k3s"},
		{tree{"/var/lib/rancher/rke2/x": "x"}, "RKE2"},
		{tree{"/usr/bin/crio": "x"}, "CRI-O"},
		{tree{"/usr/bin/crio": "x", "/usr/bin/containerd": "x", "/etc/default/kubelet": usesCRIO}, "CRI-O"},
	} {
		_, err := Detect(c.files.write(t))
		if !errors.Is(err, failure.UnsupportedNode) || !strings.HasPrefix(err.Error(), c.want+" is not supported") {
			t.Errorf("%v: got %v; want %s", c.files, err, c.want)
		}
	}
}

func TestANodeadmThatNamesECRIsRefused(t *testing.T) {
	for program, refused := range map[string]bool{"…%s/eks/pause:3.5…": true, "…eks/pause…localhost/kubernetes/pause…": false, "": false} {
		err := al2023{}.CheckPauseName(tree{nodeadmBinary: program}.write(t), nodeadmPauseName)
		if (err != nil) != refused {
			t.Errorf("%q: %v", program, err)
		}
	}
}
