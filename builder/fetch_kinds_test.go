package builder

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

func (r *fetchRig) wantKind(err error, want failure.Kind) {
	r.Helper()
	if got := failure.KindOf(err); err == nil || got != want {
		r.Errorf("got the kind %q, want %q: %v", got, want, err)
	}
}

func TestARegistrysRefusalHasAKind(t *testing.T) {
	for status, want := range map[int]failure.Kind{
		http.StatusNotFound:        failure.NotFound,
		http.StatusUnauthorized:    failure.Unauthorized,
		http.StatusForbidden:       failure.Unauthorized,
		http.StatusTooManyRequests: failure.RateLimited,
		http.StatusBadGateway:      "",
	} {
		r := newFetchRig(t)
		layer := r.addLarge()
		bundleFile := filepath.Join(r.home, "bundle.tar")
		_, err := Fetch(t.Context(), bundleFile, r.opts)
		r.check(err)
		// A mirror that lacks the image does not decide.
		r.opts.Spec.Registries = []spec.Registry{{Host: r.reg.Host, Mirrors: []string{testregistry.New(t).Host}}}
		for _, path := range []string{"/large/manifests/", layer} {
			r.opts.CacheDir = t.TempDir()
			r.fault(path, forEver, answerStatus(status))
			r.wantKind(r.refuse(), want)
		}
		if status != http.StatusTooManyRequests { // a push takes no tuning, and would wait for real
			r.fault("", forEver, answerStatus(min(status, http.StatusNotImplemented)))
			_, err = Push(t.Context(), bundleFile, r.reg.Host, PushOptions{})
			r.wantKind(err, want)
		}
	}
}

func TestWhatIsNotThereIsNotFound(t *testing.T) {
	r := newFetchRig(t)
	file := filepath.Join(r.home, "bundle.tar")
	_, err := Fetch(t.Context(), file, r.opts)
	r.check(err)
	otherPlatform := r.reg.Push("arm:1", testregistry.Image(t, "linux/arm64"))
	for _, source := range []string{otherPlatform, filepath.Join(r.home, "absent.tar"), "oci-archive:" + file + ":absent:1"} {
		r.opts.Spec.Images = []spec.Image{{Source: source}}
		r.wantKind(r.refuse(), failure.NotFound)
	}
}

func TestAFullDiskHasAKind(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip(err)
	}
	r := newFetchRig(t)
	_, err := Fetch(t.Context(), "/dev/full", r.opts)
	r.wantKind(err, failure.DiskFull)
}

func TestACacheThatStaysInUseIsLocked(t *testing.T) {
	r := newFetchRig(t)
	_, done, err := openRemote(t.Context(), r.opts, nil)
	r.check(err)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = PruneCache(ctx, PruneOptions{CacheDir: r.opts.CacheDir})
	r.wantKind(err, failure.Locked)
	r.check(done())
}

func TestAnOptionThatWouldBeIgnoredIsRefused(t *testing.T) {
	r := newFetchRig(t)
	for _, set := range []func(*FetchOptions){
		func(o *FetchOptions) { o.Since = "base.tar" },
		func(o *FetchOptions) { o.Referrers = true },
	} {
		opts := r.opts
		set(&opts)
		_, err := Lock(t.Context(), opts)
		r.wantError(err, "leave them unset")
		_, _, err = openRemote(t.Context(), opts, nil)
		r.wantError(err, "leave them unset")
	}
}
