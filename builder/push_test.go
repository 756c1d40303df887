package builder

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// strictRegistry refuses a manifest whose layers it lacks, as CNCF Distribution does.
func strictRegistry(t *testing.T) *testregistry.Registry {
	reg := testregistry.New(t)
	reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPut && strings.Contains(req.URL.Path, "/manifests/") {
			body, _ := io.ReadAll(req.Body)
			req.Body = io.NopCloser(bytes.NewReader(body))
			var manifest v1.Manifest
			_ = json.Unmarshal(body, &manifest)
			for _, layer := range manifest.Layers {
				head := httptest.NewRequest(http.MethodHead, path.Join(req.URL.Path, "../../blobs", layer.Digest.String()), nil)
				if reg.Answer(head).Code != http.StatusOK {
					http.Error(w, `{"errors":[{"code":"MANIFEST_BLOB_UNKNOWN"}]}`, http.StatusBadRequest)
					return
				}
			}
		}
		reg.Store.ServeHTTP(w, req)
	})
	return reg
}

func TestPush(t *testing.T) {
	r := newFetchRig(t)
	single := testregistry.Image(t, "linux/amd64", testregistry.Layer("single", 5000))
	r.opts.Spec.Images = []spec.Image{{Source: r.reg.Push("team/single:1", single), Aliases: []string{"alias:1"}}}
	info := r.fetch()

	lenient := testregistry.New(t)
	lenient.AllowPartialIndexes()
	var uploads atomic.Int64
	lenient.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPut && uploads.Add(1) <= 2 {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		lenient.Store.ServeHTTP(w, req)
	})
	result, err := Push(t.Context(), r.out, lenient.Host+"/seed/", PushOptions{})
	r.check(err)
	pause, app := info.Images[0], info.Images[1]
	if diff := cmp.Diff([]PushedImage{
		{pause.Source, lenient.Host + "/seed/pause", []string{"3.10"}, pause.Digest, pause.Digest, 0},
		{app.Source, lenient.Host + "/seed/team/single", []string{"1"}, app.Digest, app.Digest, 0},
	}, result.Images); diff != "" {
		t.Error(diff)
	}
	lenient.Intercept(nil)
	_, err = Push(t.Context(), r.out, lenient.Host+"/seed", PushOptions{})
	if r.check(err); len(lenient.Requests("PUT")) > 0 {
		t.Errorf("a second push sent %v", lenient.Requests("PUT"))
	}

	strict := strictRegistry(t)
	result, err = Push(t.Context(), r.out, strict.Host, PushOptions{Reporting: r.opts.Reporting})
	r.check(err)
	if result.Images[0].Digest == pause.Digest || result.Images[1].Digest != app.Digest || !strings.Contains(r.log.String(), "/pause changed from "+pause.Digest) {
		t.Errorf("got %+v after:\n%s", result, &r.log)
	}

	// Each registry now stands in for the first.
	r.reg.Stop()
	r.opts.Spec.Registries, r.opts.CacheDir = []spec.Registry{{Host: r.reg.Host, Mirrors: []string{lenient.Host + "/seed"}}}, t.TempDir()
	if again := r.fetch(); again.SHA256 != info.SHA256 {
		t.Error("the seeded registry gives another bundle")
	}
	r.opts.Spec.Registries[0].Mirrors, r.opts.CacheDir = []string{strict.Host}, t.TempDir()
	if again := r.fetch(); again.Images[0].Digest != result.Images[0].Digest {
		t.Errorf("the registry has %s, not the digest that was reported", again.Images[0].Digest)
	}
}

func TestPushLeavesOutAWindowsImageThatTheRegistryChokesOn(t *testing.T) {
	r := newFetchRig(t)
	windows, err := mutate.Append(testregistry.Image(t, "windows/amd64"), mutate.Addendum{
		Layer: testregistry.Layer("windows", 100), URLs: []string{"https://example.invalid/layer"},
	})
	r.check(err)
	linux := testregistry.Image(t, "linux/amd64", testregistry.Layer("linux", 100))
	// Only a file gives a bundle the manifests of unrelated platforms.
	folder, err := layout.Write(t.TempDir(), empty.Index)
	r.check(err)
	r.check(folder.AppendIndex(testregistry.Index(t, linux, windows)))
	r.opts.Spec.Pause.Source = "oci:" + string(folder)
	r.fetch()
	to := testregistry.New(t)
	to.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPut && strings.HasSuffix(req.URL.Path, testregistry.Digest(t, windows)) {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		to.Store.ServeHTTP(w, req)
	})
	_, err = Push(t.Context(), r.out, to.Host, PushOptions{})
	if r.check(err); len(to.Requests(testregistry.Digest(t, windows))) != 2 {
		t.Errorf("want one look and one try: %v", to.Requests(""))
	}
}

func TestPushRefusals(t *testing.T) {
	r := newFetchRig(t)
	r.fetch()
	to := testregistry.New(t)
	_, err := Push(t.Context(), r.out, "mirror", PushOptions{})
	r.wantError(err, "HOST[:PORT]")

	data, err := os.ReadFile(r.out)
	r.check(err)
	data[len(data)-1500]++
	r.check(os.WriteFile(r.out, data, 0o644))
	_, err = Push(t.Context(), r.out, to.Host, PushOptions{})
	r.wantError(err, "is corrupt")
	if strings.Contains(err.Error(), "tries") || len(to.Requests("PUT /v2/pause/manifests/3.10")) > 0 {
		t.Errorf("got %v after %v", err, to.Requests(""))
	}

	r.add(testregistry.New(t).Push("pause:3.10", testregistry.Multi(t, "another")))
	r.fetch()
	to.Intercept(nil)
	_, err = Push(t.Context(), r.out, to.Host, PushOptions{})
	if r.wantError(err, `would be pushed as "pause:3.10"`); len(to.Requests("")) > 0 {
		t.Errorf("sent %v", to.Requests(""))
	}
}

// ecrLike answers 405 to a manifest that it does not like: one with no layers, or with a layer or an entry that it lacks.
func ecrLike(t *testing.T) *testregistry.Registry {
	reg := testregistry.New(t)
	reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodPut || !strings.Contains(req.URL.Path, "/manifests/") {
			reg.Store.ServeHTTP(w, req)
			return
		}
		body, _ := io.ReadAll(req.Body)
		req.Body = io.NopCloser(bytes.NewReader(body))
		var document struct{ Layers, Manifests []v1.Descriptor }
		_ = json.Unmarshal(body, &document)
		liked := len(document.Layers)+len(document.Manifests) > 0
		for kind, children := range map[string][]v1.Descriptor{"blobs": document.Layers, "manifests": document.Manifests} {
			for _, child := range children {
				head := httptest.NewRequest(http.MethodHead, path.Join(req.URL.Path, "../..", kind, child.Digest.String()), nil)
				liked = liked && reg.Answer(head).Code == http.StatusOK
			}
		}
		if !liked {
			answerError(http.StatusMethodNotAllowed, "UNSUPPORTED", "Invalid parameter at 'ImageManifest'")(reg, w, req)
			return
		}
		reg.Store.ServeHTTP(w, req)
	})
	return reg
}

func TestPushGoesOnAfterECRs405(t *testing.T) {
	r := newFetchRig(t)
	amd64 := testregistry.Image(t, "linux/amd64", testregistry.Layer("amd64", 100))
	layerless := testregistry.Image(t, "linux/386")
	r.add(r.reg.Push("app:1", testregistry.Index(t, layerless, amd64)))
	r.fetch()
	to := ecrLike(t)
	result, err := Push(t.Context(), r.out, to.Host, PushOptions{})
	r.check(err)
	r.opts.Spec.Pause.Source = to.Host + "/pause:3.10"
	r.opts.Spec.Images = []spec.Image{{Source: to.Host + "/app:1"}}
	r.opts.CacheDir = t.TempDir()
	if got := r.fetch().Images[1].Digest; got != result.Images[1].Digest {
		t.Errorf("the registry has %s, and push said %+v", got, result)
	}

	// What a node would run is never left out.
	r.opts.Spec.Platforms = []string{"linux/amd64", "linux/386"}
	r.opts.Spec.Pause = spec.Pause{Adopt: true}
	r.opts.Spec.Images = []spec.Image{{Source: r.reg.Host + "/app:1"}}
	r.fetch()
	_, err = Push(t.Context(), r.out, to.Host, PushOptions{})
	r.wantError(err, "405", "ImageManifest")
}

func TestPushOfADeltaNeedsItsBaseThere(t *testing.T) {
	r := newFetchRig(t)
	r.release()
	base := r.fetchAs("base.tar", "")
	r.release(testregistry.Layer("new", 100))
	delta := r.fetchAs("delta.tar", base.File)
	to := strictRegistry(t)
	_, err := Push(t.Context(), delta.File, to.Host, PushOptions{})
	r.wantError(err, `push "base.tar"`, "prebake join")
	for _, file := range []string{base.File, delta.File} {
		_, err = Push(t.Context(), file, to.Host, PushOptions{})
		r.check(err)
	}
	r.opts.Spec.Images = []spec.Image{{Source: to.Host + "/app:1"}}
	if got := r.fetchAs("again.tar", "").Images[1].Digest; got != delta.Images[1].Digest {
		t.Errorf("the registry has %s, not %s", got, delta.Images[1].Digest)
	}
}

func TestPushOfAnotherPlatformKeepsTheFirst(t *testing.T) {
	r := newFetchRig(t)
	strict := strictRegistry(t)
	both := []string{"linux/amd64", "linux/arm64"}
	push := func(platform string) {
		r.opts.Spec.Platforms = []string{platform}
		r.fetch()
		_, err := Push(t.Context(), r.out, strict.Host, PushOptions{})
		r.check(err)
	}
	push("linux/amd64")
	// The first look at the manifest of amd64 fails.
	first := testregistry.Digest(t, testregistry.Image(t, "linux/amd64", testregistry.Layer("pauselinux/amd64", 1000)))
	var looks atomic.Int64
	strict.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasSuffix(req.URL.Path, first) && looks.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		strict.Store.ServeHTTP(w, req)
	})
	push("linux/arm64")
	if looks.Load() < 2 {
		t.Errorf("want another look after the failure, got %v", strict.Requests(first))
	}

	r.opts.Spec = spec.Spec{Pause: spec.Pause{Source: strict.Host + "/pause:3.10"}, Platforms: both}
	r.opts.CacheDir = t.TempDir()
	if diff := cmp.Diff(both, r.fetch().Platforms); diff != "" {
		t.Error(diff)
	}
}
