//go:build linux && amd64

package released_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

func TestTheSpecAndItsLockOpen(t *testing.T) {
	s, err := spec.Load(spec.Input{File: filepath.Join(fixtures, spec.DefaultFile)})
	check(t, err)
	if s.Lock == nil || len(s.Images) != 2 {
		t.Fatalf("got %+v", s)
	}
	tagged := newImages().tagged
	want := []spec.Locked{
		{Source: app, Digest: tagged["app"].String()},
		{Source: loose, Digest: tagged["loose"].String()},
		{Source: "registry.example.com/pause:3.10", Digest: tagged["pause"].String()},
	}
	if !slices.Equal(s.Lock.Images, want) {
		t.Errorf("the lock has %v, want %v", s.Lock.Images, want)
	}
	// Otherwise an upgrade would show as a change in everyone's version control.
	written, err := s.Lock.Marshal()
	check(t, err)
	if kept := fixture(t, spec.DefaultLockFile); !bytes.Equal(written, []byte(kept)) {
		t.Errorf("the lock is written back as\n%s\nand was\n%s", written, kept)
	}
}

func TestTheBundleOpens(t *testing.T) {
	name := filepath.Join(t.TempDir(), "bundle.tar")
	check(t, os.WriteFile(name, releasedBundle(t), 0o644))
	info, err := builder.Inspect(t.Context(), name, builder.InspectOptions{SHA256: fixture(t, "bundle.sha256")})
	check(t, err)
	if info.PauseName != pauseName || len(info.Images) != 3 {
		t.Fatalf("got %+v", info)
	}
	for i, want := range []struct {
		repository string
		names      []string
		guarded    bool
	}{
		{"pause", []string{pauseName, "registry.k8s.io/pause:3.10"}, true},
		{"app", appNames, true},
		{"loose", []string{loose}, false},
	} {
		got := info.Images[i]
		if got.Digest != newImages().tagged[want.repository].String() || got.Pause != (i == 0) {
			t.Errorf("%s is %+v", want.repository, got)
		}
		if got.Pin != want.guarded || got.Unpack != want.guarded {
			t.Errorf("%s has the settings of %+v", want.repository, got)
		}
		for _, name := range want.names {
			if !slices.Contains(got.Names, name) {
				t.Errorf("%s lacks the name %s: %v", want.repository, name, got.Names)
			}
		}
	}
}
