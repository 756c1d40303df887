//go:build linux

// Package packer_test runs the plugin under a real Packer.
package packer_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/packertest"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

var (
	plugins     string
	installOnce sync.Once
)

func TestMain(m *testing.M) {
	var err error
	if plugins, err = os.MkdirTemp("", "prebake-plugins-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(plugins)
	m.Run()
}

// pluginDir returns a folder that make install has filled.
func pluginDir(t *testing.T) string {
	t.Helper()
	installOnce.Do(func() { packertest.Make(t, "install", "GUESTS="+runtime.GOARCH, "PACKER_PLUGIN_PATH="+plugins) })
	return plugins
}

// rig is a node that is not yet booted, with a Packer and a registry beside it.
type rig struct {
	*testnode.Node
	t        *testing.T
	packer   *packertest.Packer
	registry *testnode.Registry
	// pause and app are references into the registry.
	pause, app string
}

func newRig(t *testing.T, opts testnode.Options) *rig {
	t.Helper()
	t.Parallel()
	if opts.Containerd == "" {
		opts.Containerd = "2.4"
	}
	n := testnode.New(t, opts)
	r := &rig{Node: n, t: t, packer: packertest.New(t, n, pluginDir(t)), registry: n.Registry()}
	r.pause = r.registry.Push("pause:3.10", testnode.PauseImage(t, "pause"))
	r.app = r.registry.Push("team/app:1", testnode.PauseImage(t, "app"))
	return r
}

func bootedRig(t *testing.T) *rig {
	t.Helper()
	r := newRig(t, testnode.Options{})
	r.Boot()
	return r
}

// template bakes the rig's pause image, as the user with sudo.
func (r *rig) template(source, settings string) string {
	return r.packer.Template(testnode.SSHUser, source, fmt.Sprintf("pause_image = %q\n%s", r.pause, settings))
}

// prebake runs the CLI on the host.
func (r *rig) prebake(args ...string) {
	r.t.Helper()
	cmd := exec.Command(testnode.CLI(r.t), args...)
	cmd.Dir, cmd.Env = r.packer.Dir, r.packer.Env
	succeeds(r.t, r.Host(cmd))
}

func (r *rig) hostFile(name string) string {
	r.t.Helper()
	data, err := os.ReadFile(filepath.Join(r.packer.Dir, name))
	if err != nil {
		r.t.Fatal(err)
	}
	return string(data)
}

const findStaging = `find /var /usr/local /opt /tmp /home /root /srv /dev/shm -ignore_readdir_race -maxdepth 3 -name 'prebake-staging*' -prune`

func (r *rig) wantNoStaging() {
	r.t.Helper()
	if left := r.Must(findStaging); left != "" {
		r.t.Errorf("left on the guest: %s", left)
	}
}

// wantUnbaked has crictl find that the node still asks for the pause image that is out of reach.
func (r *rig) wantUnbaked() {
	r.t.Helper()
	r.Must("test ! -e /var/lib/prebake/receipt.json")
	if err := r.RunSandbox(); err == nil || !strings.Contains(err.Error(), "registry.invalid/pause") {
		r.t.Fatalf("want a pod to fail for lack of the pause image, got: %v", err)
	}
}

// wantPodOffline is the judge: with no registry, and after a boot, crictl must run a pod of these images.
func (r *rig) wantPodOffline(images ...string) {
	r.t.Helper()
	r.wantNoStaging()
	r.registry.Stop()
	r.Reboot()
	if err := r.RunPod(images...); err != nil {
		r.t.Fatal(err)
	}
}

func succeeds(t *testing.T, result testnode.Result, texts ...string) {
	t.Helper()
	if result.Code != 0 {
		t.Fatalf("it failed: %s", result)
	}
	says(t, result, texts)
}

func fails(t *testing.T, result testnode.Result, texts ...string) {
	t.Helper()
	if result.Code == 0 {
		t.Fatalf("it should have failed: %s", result)
	}
	says(t, result, texts)
}

func says(t *testing.T, result testnode.Result, texts []string) {
	t.Helper()
	t.Log(result)
	output := strings.Join(strings.Fields(result.Stdout+result.Stderr), " ") // Packer wraps its diagnostics
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("the output lacks %q", text)
		}
	}
}
