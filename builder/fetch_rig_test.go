package builder

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// fetchRig is a registry with a pause image, and options that fetch it with short waits and small parts.
type fetchRig struct {
	*testing.T
	reg  *testregistry.Registry
	opts FetchOptions
	home string
	// out is the bundle, alone in its folder.
	out string
	log bytes.Buffer
}

const rigPart = 64 << 10

func newFetchRig(t *testing.T) *fetchRig {
	r := &fetchRig{T: t, home: testregistry.Isolate(t), reg: testregistry.New(t), out: filepath.Join(t.TempDir(), "images.tar")}
	r.opts = FetchOptions{
		Reporting: Reporting{Logger: slog.New(slog.NewTextHandler(&r.log, nil))},
		Spec:      spec.Spec{Pause: spec.Pause{Source: r.reg.Push("pause:3.10", testregistry.Multi(t, "pause"))}, Platforms: []string{"linux/amd64"}},
		CacheDir:  t.TempDir(),
		tuning:    fetch.Tuning{Tuning: registry.Tuning{RetryDelay: time.Millisecond}, PartSize: rigPart},
	}
	return r
}

func (r *fetchRig) add(sources ...string) {
	for _, source := range sources {
		r.opts.Spec.Images = append(r.opts.Spec.Images, spec.Image{Source: source})
	}
}

// addLarge adds an image with a layer of ten parts, and returns that layer's digest.
func (r *fetchRig) addLarge() string {
	layer := testregistry.Layer("large", 10*rigPart)
	r.add(r.reg.Push("large:1", testregistry.Image(r, "linux/amd64", layer)))
	return testregistry.Digest(r, layer)
}

func (r *fetchRig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("%v\n%s", err, &r.log)
	}
}

// fetch must succeed, and give a bundle in which every blob is right.
func (r *fetchRig) fetch() *BundleInfo {
	r.Helper()
	info, err := Fetch(r.Context(), r.out, r.opts)
	r.check(err)
	_, err = Inspect(r.Context(), r.out, InspectOptions{SHA256: info.SHA256})
	r.check(err)
	return info
}

// refuse must fail with an error that has each of parts, and leave nothing behind.
func (r *fetchRig) refuse(parts ...string) error {
	r.Helper()
	r.check(os.RemoveAll(r.out))
	_, err := Fetch(r.Context(), r.out, r.opts)
	r.wantError(err, parts...)
	r.wantNothingLeft()
	return err
}

func (r *fetchRig) wantError(err error, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			r.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func (r *fetchRig) wantNothingLeft() {
	r.Helper()
	for _, dir := range []string{filepath.Dir(r.out), filepath.Join(r.opts.CacheDir, "prebake-partial")} {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			r.Errorf("left in %s: %v", dir, left)
		}
	}
}

// wantNoLeak looks in the error, the log and the bundle.
func (r *fetchRig) wantNoLeak(err error, secrets ...string) {
	r.Helper()
	seen, _ := os.ReadFile(r.out)
	text := r.log.String() + string(seen)
	if err != nil {
		text += err.Error()
	}
	for _, secret := range secrets {
		if strings.Contains(text, secret) {
			r.Errorf("%q has leaked; error: %v; log:\n%s", secret, err, &r.log)
		}
	}
}

func (r *fetchRig) writeHome(name, content string) {
	r.Helper()
	r.check(os.WriteFile(filepath.Join(r.home, name), []byte(content), 0o700))
}
