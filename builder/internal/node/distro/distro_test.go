package distro

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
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
		{tree{"/etc/os-release": "ID=talos\n"}, "Talos"},
		{tree{"/snap/bin/microk8s": "x"}, "MicroK8s"},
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

func TestKubeletsEndpoint(t *testing.T) {
	const (
		ours   = "/run/containerd/containerd.sock"
		flag   = "--container-runtime-endpoint"
		unit   = "/etc/systemd/system/kubelet.service"
		theirs = "containerRuntimeEndpoint: unix:///run/theirs.sock\n"
	)
	for name, c := range map[string]struct {
		files tree
		// want is part of the refusal, or "" for none.
		want string
	}{
		"nothing is set":       {tree{}, ""},
		"through /var/run":     {tree{"/etc/default/kubelet": `A="` + flag + `=unix:///var` + ours + `"`}, ""},
		"a variable":           {tree{"/etc/default/kubelet": "A=" + flag + "=unix://$SOCKET"}, ""},
		"quoted, as in a snap": {tree{"/var/snap/kubelet-eks/current/args": "--v=2\n" + flag + `="unix:///run/k3s/c.sock"`}, "k3s or RKE2 at /run/k3s/c.sock (/var/snap/kubelet-eks/current/args:2)"},
		"the last flag wins":   {tree{unit: "[Service]\nExecStart=/bin/kubelet " + flag + "=/run/crio.sock \\\n " + flag + " " + ours}, ""},
		"the unit's variable":  {tree{unit: "[Service]\nEnvironment=S=/run/crio.sock\nExecStart=/bin/kubelet " + flag + "=${S}"}, "CRI-O"},
		"a flag beats a file":  {tree{"/etc/default/kubelet": "A=" + flag + "=" + ours, "/var/lib/kubelet/config.yaml": theirs}, ""},
		"JSON":                 {tree{"/etc/kubernetes/kubelet/config.json": `{"containerRuntimeEndpoint":"unix:///run/theirs.sock"}`}, "/run/theirs.sock"},
		"a file that is named": {tree{unit: "[Service]\nExecStart=/bin/kubelet --config /k.yaml", "/k.yaml": theirs}, "(/k.yaml)"},
		"an unread file":       {tree{unit: "[Service]\nExecStart=/bin/kubelet --config /k.yaml", "/var/lib/kubelet/config.yaml": theirs}, ""},
		"a drop-in": {tree{
			unit:                           "[Service]\nExecStart=/bin/kubelet --config-dir=/k.d",
			"/var/lib/kubelet/config.yaml": "containerRuntimeEndpoint: " + ours,
			"/k.d/a/1.conf":                theirs,
		}, "(/k.d/a/1.conf)"},
	} {
		err := CheckEndpoint(c.files.write(t), ours)
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v; want %q", name, err, c.want)
		}
	}
}

func TestAnAdditionIsMadeOnceAndComesOutAgain(t *testing.T) {
	addition := Addition{line: "ours"}
	for text, before := range map[string]string{"": "", "pull\r\n": "", "#!/bin/sh -e\npull": "#!/bin/sh -e\n"} {
		added := addition.AddTo(addition.AddTo([]byte(text)))
		want := before + "ours " + additionMark + "\n" + strings.TrimPrefix(text, before)
		if string(added) != want || string(WithoutAdditions(added)) != text {
			t.Errorf("%q became %q, and then %q", text, added, WithoutAdditions(added))
		}
	}
}

func TestSOCIRunsOnTheRootThatItsUnitNames(t *testing.T) {
	const program = "/opt/soci/" + SOCIProgram
	root := tree{
		program: "x",
		"/etc/systemd/system/soci-snapshotter.service": "[Service]\nExecStart=" + program + " --address fd:// --config=/not-yet.toml --root /mnt/soci",
	}.write(t)
	if got, want := strings.Join(SOCICommand(root, "/s"), " "), program+" --address /s --root /mnt/soci"; got != want {
		t.Errorf("got %s; want %s", got, want)
	}
}
