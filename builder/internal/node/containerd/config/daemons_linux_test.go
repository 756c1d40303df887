package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// TestDaemons has real daemons judge every case. A daemon must refuse the input if and only if we do,
// report the settings that we read from it, and run a sandbox with no registry once our plan is applied.
func TestDaemons(t *testing.T) {
	for _, version := range testnode.Versions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			d := newDaemon(t, version)
			eachCase(t, func(t *testing.T, _ string, input tree) { d.judge(t, input) })
		})
	}
}

type daemon struct {
	*testnode.Node
	release Release
}

func newDaemon(t *testing.T, version string) daemon {
	n := testnode.New(t, testnode.Options{Containerd: version})

	// Every pull ends at this proxy, with an error that names the image.
	nowhere := n.Listen()
	server := &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(nowhere) }()
	n.WriteFile("/etc/systemd/system/containerd.service.d/test.conf", fmt.Sprintf(
		"[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=no\nEnvironment=HTTPS_PROXY=%[1]s HTTP_PROXY=%[1]s\n", nowhere.Addr()))

	var archive bytes.Buffer
	check(t, tarball.Write(must(name.NewTag(pause))(t), testnode.PauseImage(t, "config"), &archive))
	n.WriteFile("/pause.tar", archive.String())
	n.WriteFile("/pod.json", `{"metadata": {"name": "probe", "namespace": "test", "uid": "1"}, "dns_config": {"servers": ["127.0.0.1"]},
		"linux": {"security_context": {"namespace_options": {"network": 2}}}}`)
	n.Boot()
	return daemon{n, must(ParseRelease(n.Must("containerd --version")))(t)}
}

func (d daemon) judge(t *testing.T, input tree) {
	root := newRoot(t, input)
	c, err := Load(root, mainFile, d.release)
	started := d.restart(input)
	if (err == nil) != started {
		t.Errorf("the daemon started: %t, but our error is: %v\n%s", started, err, d.log())
	}
	if err != nil || !started {
		return
	}
	if diff := cmp.Diff(d.reading(t, c.Address.Value), ourReading(c)); diff != "" {
		t.Errorf("the input (-daemon +ours):\n%s%s", diff, d.log())
	}

	changes := must(c.Plan(pause))(t)
	apply(t, root, changes)
	c = must(c.With(changes))(t)
	if !d.restart(readTree(t, string(root)+configDir)) {
		t.Errorf("the daemon refuses the result:\n%s", d.log())
		return
	}
	if r := d.Run(connect(c.Address.Value) + `
		ctr -n k8s.io images import --no-unpack /pause.tar
		retry . crictl inspecti ` + pause + `
		run-pod`); r.Code != 0 {
		t.Errorf("no sandbox runs on the result: %s%s", r, d.log())
	}
}

// restart starts the daemon on files, with an empty store, and reports whether it came up.
func (d daemon) restart(files tree) bool {
	d.Must("systemctl stop containerd; rm -rf " + configDir + " /var/lib/{containerd,elsewhere} /run/{containerd,elsewhere}")
	for name, text := range files {
		d.WriteFile(path.Join(configDir, name), text)
	}
	return d.Run("systemctl start containerd").Code == 0
}

func (d daemon) log() string {
	return d.Run("journalctl -u containerd -o cat -n 300 | grep -v -e level=info -e 'load cni' | tail -n 6 | cut -c1-300").Stdout
}

// connect returns shell code that points ctr and crictl at a socket. It defines
// "retry PATTERN COMMAND...", which repeats a command for as long as its error matches.
func connect(address string) string {
	return `export CONTAINERD_ADDRESS=` + address + `
		printf '%s-endpoint: unix://%s\n' runtime $CONTAINERD_ADDRESS image $CONTAINERD_ADDRESS >/etc/crictl.yaml
		echo 'timeout: 60' >>/etc/crictl.yaml
		test -S $CONTAINERD_ADDRESS
		retry() {
			for _ in {1..1000}; do
				"${@:2}" 2>/tmp/error && return
				grep -q "$1" /tmp/error || break
				sleep 0.02
			done
			cat /tmp/error >&2
			false
		}
		`
}

// reading is what a daemon can be asked. While CRI is off, only that can.
type reading struct {
	CRIDisabled, SystemdCgroup                                 bool
	SandboxImage, Root, State, Snapshotter, RuntimeSnapshotter string
}

func ourReading(c *Config) reading {
	if c.CRIDisabled.Value != "" {
		return reading{CRIDisabled: true}
	}
	return reading{
		SystemdCgroup: c.SystemdCgroup, SandboxImage: c.SandboxImage.Value, Root: c.Root.Value, State: c.State.Value,
		Snapshotter: c.Snapshotter.Value, RuntimeSnapshotter: c.RuntimeSnapshotter.Value,
	}
}

var missingImage = regexp.MustCompile(`failed to (?:get sandbox|pull) image \\"(.*?)\\"`)

// reading asks the running daemon, because "config dump" does not take the path that a start takes.
func (d daemon) reading(t *testing.T, address string) reading {
	r := d.Run(connect(address) + `
		retry 'not initialized' crictl imagefsinfo
		crictl info
		crictl runp /pod.json`)
	if strings.Contains(r.Stderr, "unknown service runtime.v1") {
		return reading{CRIDisabled: true}
	}
	var disk struct {
		Status struct {
			ImageFilesystems []struct{ FsID struct{ Mountpoint string } }
		}
	}
	var info struct {
		Config struct {
			StateDir   string
			Containerd struct {
				DefaultRuntimeName string
				Runtimes           map[string]struct {
					Snapshotter string
					Options     struct{ SystemdCgroup bool }
				}
			}
		}
	}
	answers, image := json.NewDecoder(strings.NewReader(r.Stdout)), missingImage.FindStringSubmatch(r.Stderr)
	if answers.Decode(&disk) != nil || answers.Decode(&info) != nil || len(disk.Status.ImageFilesystems) == 0 || image == nil {
		t.Errorf("asking the daemon at %s: %s", address, r)
		return reading{}
	}
	root, snapshotter, _ := strings.Cut(disk.Status.ImageFilesystems[0].FsID.Mountpoint, "/io.containerd.snapshotter.v1.")
	runtime := info.Config.Containerd.Runtimes[info.Config.Containerd.DefaultRuntimeName]
	return reading{
		SystemdCgroup: runtime.Options.SystemdCgroup, SandboxImage: image[1], Root: root, State: path.Dir(info.Config.StateDir),
		Snapshotter: snapshotter, RuntimeSnapshotter: runtime.Snapshotter,
	}
}
