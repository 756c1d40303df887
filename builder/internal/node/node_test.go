//go:build linux

package node

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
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
		{tree{"/usr/bin/nodeadm": "x", al2Template: "x"}, "al2023"},
		{tree{al2Template: "x", "/etc/eks/bootstrap.sh": "x"}, "al2"},
		{tree{ubuntuTemplate: "x"}, "ubuntu-eks"},
		{tree{"/usr/lib/os-release": "ID_LIKE=x\nID=bottlerocket\n"}, "Bottlerocket is not supported"},
		{tree{"/usr/local/bin/k3s": "x"}, "k3s is not supported"},
		{tree{"/var/lib/rancher/rke2/x": "x"}, "RKE2 is not supported"},
		{tree{"/usr/bin/crio": "x"}, "CRI-O is not supported"},
		{tree{"/usr/bin/crio": "x", "/usr/bin/containerd": "x"}, "generic"},
		{tree{"/usr/bin/crio": "x", "/usr/bin/containerd": "x", "/etc/default/kubelet": "A=--container-runtime-endpoint=unix:///run/crio/crio.sock"}, "CRI-O is not supported"},
	} {
		if flavor, err := Detect(c.files.write(t)); !strings.HasPrefix(strings.TrimPrefix(fmt.Sprint(flavor, err), " "), c.want) {
			t.Errorf("%v: got %q, %v; want %s", c.files, flavor, err, c.want)
		}
	}
}

func TestUnitCommand(t *testing.T) {
	const unit, dropIns = "/lib/systemd/system/containerd.service", "/systemd/system/containerd.service.d/"
	for name, c := range map[string]struct {
		files tree
		want  command
	}{
		"no unit": {tree{}, command{}},
		"flags": {
			tree{unit: "# ExecStart=/bin/no\nExecStartPre=-/sbin/modprobe overlay\nExecStart=/opt/containerd -c /a --root=/b --address unix:///c\r\n", "/opt/containerd": "x"},
			command{binary: "/opt/containerd", config: "/a", root: "/b", address: "/c"},
		},
		"a wrapper, quotes and variables": {
			tree{unit: "Environment=\"CONFIG=/a\" OTHER=x\nExecStart=/usr/bin/env X=1 containerd \\\n --config ${CONFIG} --state '/b c'\n"},
			command{config: "/a", state: "/b c"},
		},
		"the last drop-in wins, and /etc hides /lib": {
			tree{
				unit: "ExecStart=containerd -c /unit", "/lib" + dropIns + "2.conf": "ExecStart=containerd -c /hidden",
				"/etc" + dropIns + "2.conf": "ExecStart=\nExecStart=containerd -c /wins", "/run" + dropIns + "1.conf": "ExecStart=containerd -c /early",
			},
			command{config: "/wins"},
		},
	} {
		if got := unitCommand(c.files.write(t)); got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestCanPin(t *testing.T) {
	for version, want := range map[string]bool{"1.5.30": false, "1.6.21": false, "1.6.22": true, "1.7.2": false, "1.7.3": true, "2.0.0": true} {
		release, err := config.ParseRelease(version)
		if got := (&Node{Release: release}).CanPin(); got != want || err != nil {
			t.Errorf("%s: got %v, %v", version, got, err)
		}
	}
}

func TestANodeadmThatNamesECRIsRefused(t *testing.T) {
	for program, refused := range map[string]bool{"…%s/eks/pause:3.5…": true, "…eks/pause…localhost/kubernetes/pause…": false, "": false} {
		n := &Node{Flavor: AL2023, Root: tree{nodeadmBinary: program}.write(t)}
		if err := n.CheckPauseName(NodeadmPauseName); (err != nil) != refused {
			t.Errorf("%q: %v", program, err)
		}
	}
}

func TestTheSocketsPathStaysTextInTheDockershimRule(t *testing.T) {
	n := &Node{Root: tree{}.write(t), Address: "/run/100% a.sock"}
	if _, err := n.AddDockershim(); err != nil {
		t.Fatal(err)
	}
	if rule, _ := n.Root.ReadFile(DockershimRule); !strings.HasSuffix(string(rule), "\nL /run/dockershim.sock - - - - /run/100%% a.sock\n") {
		t.Errorf("got %s", rule)
	}
	n.Address = "/run/a\nR /etc"
	if _, err := n.AddDockershim(); err == nil {
		t.Error("a second line was accepted")
	}
}

// No test node runs systemd 219, so this holds the units to settings and syntax that it is known to have.
func TestTheUnitsSuitSystemd219(t *testing.T) {
	known := strings.Fields(`Description After PartOf Wants ConditionPathExists ConditionFileIsExecutable ExecStart ExecStartPost
		SyslogIdentifier Restart RestartSec TimeoutStopSec Nice PrivateNetwork RestrictAddressFamilies`)
	settings := regexp.MustCompile(`(?m)^(\w+)=(.*)$`).FindAllStringSubmatch(string(guardText)+string(dropInText), -1)
	for _, s := range settings {
		if !slices.Contains(known, s[1]) || strings.HasPrefix(s[1], "Exec") && !regexp.MustCompile(`^-?/`).MatchString(s[2]) {
			t.Errorf("check that systemd 219 has this: %s", s[0])
		}
	}
	if len(settings) == 0 {
		t.Error("the units are empty")
	}
}
