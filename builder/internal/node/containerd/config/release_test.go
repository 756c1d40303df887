package config

import "testing"

func TestParseRelease(t *testing.T) {
	for text, want := range map[string]Release{
		"v1.7.32":             {1, 7, 32},
		"1.6.20~ds1":          {1, 6, 20},
		"2.2.10+unknown":      {2, 2, 10},
		"v2.3.0-rc.1":         {2, 3, 0},
		"1:1.7.24-0ubuntu1~2": {1, 7, 24},
		"2.1":                 {2, 1, 0},
		"containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1+deb12u1\n": {1, 6, 20},
		"containerd github.com/containerd/containerd/v2 v2.1.4.m 75cb2b71":              {2, 1, 4},
		"containerd containerd.io 1.7.27 05044ec0":                                      {1, 7, 27},
	} {
		if got, err := ParseRelease(text); got != want || err != nil {
			t.Errorf("ParseRelease(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "v2", "0.0.0", "containerd github.com/containerd/containerd/v2 05044ec0"} {
		if got, err := ParseRelease(text); err == nil {
			t.Errorf("ParseRelease(%q) = %v, want an error", text, got)
		}
	}
}

func TestAtLeast(t *testing.T) {
	if r := (Release{1, 7, 10}); !r.AtLeast(1, 7, 10) || !r.AtLeast(1, 6, 99) || !r.AtLeast(1, 7, 9) || r.AtLeast(1, 7, 11) || r.AtLeast(2, 0, 0) {
		t.Errorf("%v compares wrongly", r)
	}
}

// TestPatchReleases covers rules that change between releases of which we run no daemon.
func TestPatchReleases(t *testing.T) {
	const image = "[plugins.cri]\nsandbox_image = 'imported'\n"
	for name, c := range map[string]struct {
		files   tree
		holds   func(*Config, error) bool
		yes, no []Release
	}{
		"version 3 is refused": {
			tree{"config.toml": "version = 3"}, refused,
			[]Release{{1, 6, 32}, {1, 7, 17}}, []Release{{1, 6, 31}, {1, 7, 16}, {2, 0, 0}},
		},
		"an import of a higher version is refused": {
			tree{"config.toml": "imports = ['a', 'b']", "a": "version = 2", "b": "version = 3"}, refused,
			[]Release{{2, 3, 0}, {2, 3, 4}}, []Release{{2, 2, 0}, {2, 3, 5}},
		},
		"TOML 1.1 is refused": {
			tree{"config.toml": "debug = { level = 'info', }"}, refused,
			[]Release{{2, 3, 8}}, []Release{{2, 4, 0}},
		},
		"a relative glob starts beside its file": {
			tree{"config.toml": "imports = ['conf.d/*']", "conf.d/a": image},
			func(c *Config, err error) bool { return err == nil && c.SandboxImage.Value == "imported" },
			[]Release{{1, 6, 29}, {1, 7, 16}}, []Release{{1, 6, 28}, {1, 7, 15}},
		},
	} {
		root := newRoot(t, c.files)
		for want, list := range map[bool][]Release{true: c.yes, false: c.no} {
			for _, r := range list {
				if c.holds(Load(root, mainFile, r)) != want {
					t.Errorf("on %s, %q should be %t", r, name, want)
				}
			}
		}
	}
}

func refused(_ *Config, err error) bool { return err != nil }
