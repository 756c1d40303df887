//go:build linux

package host

import (
	"log/slog"
	"os"
	"path"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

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

func TestUnitCommand(t *testing.T) {
	const unit, dropIns = "/lib/systemd/system/containerd.service", "/systemd/system/containerd.service.d/"
	self, err := os.ReadFile("/bin/true")
	if err != nil {
		t.Fatal(err)
	}
	program := string(self)
	for name, c := range map[string]struct {
		files tree
		want  command
	}{
		"no unit": {tree{}, command{}},
		"flags": {
			tree{unit: "[Service]\n# ExecStart=/bin/no\nExecStartPre=-/sbin/modprobe overlay\nExecStart=/opt/containerd -c /a --root=/b --address unix:///c\r\n", "/opt/containerd": program},
			command{binary: "/opt/containerd", config: "/a", root: "/b", address: "/c"},
		},
		"a wrapper, quotes and variables": {
			tree{unit: "[Service]\nEnvironment=\"CONFIG=/a\" OTHER=x\nExecStart=/usr/bin/env X=1 containerd \\\n --config ${CONFIG} --state '/b c'\n"},
			command{config: "/a", state: "/b c"},
		},
		"the last drop-in wins, and /etc hides /lib": {
			tree{
				unit: "[Service]\nExecStart=containerd -c /unit", "/lib" + dropIns + "2.conf": "[Service]\nExecStart=containerd -c /hidden",
				"/etc" + dropIns + "2.conf": "[Service]\nExecStart=\nExecStart=containerd -c /wins", "/run" + dropIns + "1.conf": "[Service]\nExecStart=containerd -c /early",
			},
			command{config: "/wins"},
		},
	} {
		if got, err := unitCommand(c.files.write(t)); got != c.want || err != nil {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestAUnitThatHidesItsCommandLineIsRefused(t *testing.T) {
	for _, start := range []string{
		"/bin/sh -c 'exec containerd -c /a'",
		"/usr/bin/env bash /opt/start",
		"/opt/containerd",
	} {
		files := tree{"/lib/systemd/system/containerd.service": "[Service]\nExecStart=" + start + "\n", "/opt/containerd": "#!/bin/sh\n"}
		if got, err := unitCommand(files.write(t)); err == nil {
			t.Errorf("%s: got %+v", start, got)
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

func TestTheSocketsPathStaysTextInTheDockershimRule(t *testing.T) {
	n := &Node{Root: tree{}.write(t), Address: "/run/100% a.sock"}
	files, err := n.DockershimFiles()
	if err != nil {
		t.Fatal(err)
	}
	if rule := files[0].Content.(rootfs.Text); !strings.HasSuffix(string(rule), "\nL /run/dockershim.sock - - - - /run/100%% a.sock\n") {
		t.Errorf("got %s", rule)
	}
	n.Address = "/run/a\nR /etc"
	if _, err := n.DockershimFiles(); err == nil {
		t.Error("a second line was accepted")
	}
}

func TestRecoveriesTakeTurns(t *testing.T) {
	const database = "/data/io.containerd.metadata.v1.bolt/meta.db"
	for range 20 {
		root := tree{database: strings.Repeat("garbage", 5000)}.write(t)
		var recoveries errgroup.Group
		for range 8 {
			s := &Session{Target: Target{Log: slog.New(slog.DiscardHandler)}, Node: &Node{Root: root, DataRoot: "/data", State: "/state", Config: new(config.Config)}}
			recoveries.Go(func() error { return s.Recover(t.Context(), "overlayfs") })
		}
		if err := recoveries.Wait(); err != nil || root.Exists(database) || !root.Exists(database+".corrupt") {
			t.Fatalf("got %v, and the files %v", err, root.List(path.Dir(database)))
		}
	}
}
