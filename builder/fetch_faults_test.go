package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// registryFault answers a request in place of the registry.
type registryFault func(reg *testregistry.Registry, w http.ResponseWriter, req *http.Request)

// fault applies f to the first times requests whose path contains part.
func (r *fetchRig) fault(part string, times int64, f registryFault) {
	var count atomic.Int64
	r.reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if strings.Contains(req.URL.Path, part) && count.Add(1) <= times {
			f(r.reg, w, req)
		} else {
			r.reg.Store.ServeHTTP(w, req)
		}
	})
}

const forEver = 1 << 60

func answerStatus(code int) registryFault {
	return func(_ *testregistry.Registry, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

// answerAltered sends the true headers, and the body as change leaves it. then runs before the answer ends.
func answerAltered(change func([]byte) []byte, then func(*http.Request)) registryFault {
	return func(reg *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
		answer := reg.Answer(req)
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = w.Write(change(answer.Body.Bytes()))
		_ = http.NewResponseController(w).Flush()
		if then != nil {
			then(req)
		}
	}
}

var (
	firstHalf   = func(b []byte) []byte { return b[:len(b)/2] }
	awaitClient = func(req *http.Request) { <-req.Context().Done() }
	answerCut   = answerAltered(firstHalf, nil)
	answerWrong = answerAltered(func(b []byte) []byte { b[len(b)/2] ^= 1; return b }, nil)
)

func withoutRanges(f registryFault) registryFault {
	return func(reg *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
		req.Header.Del("Range")
		f(reg, w, req)
	}
}

func answerTruly(reg *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
	reg.Store.ServeHTTP(w, req)
}

func TestFaultyRegistry(t *testing.T) {
	hangUp := func(*testregistry.Registry, http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	silence := func(_ *testregistry.Registry, _ http.ResponseWriter, req *http.Request) { awaitClient(req) }
	otherSize := func(_ *testregistry.Registry, w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "short") }
	loop := func(_ *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, req.URL.Path, http.StatusFound)
	}
	const layer, manifest = "", "/large/manifests/"
	for name, c := range map[string]struct {
		path    string
		times   int64
		fault   registryFault
		refusal string
	}{
		"429 on a manifest":            {manifest, 8, answerStatus(429), ""},
		"429 on a layer":               {layer, 8, answerStatus(429), ""},
		"429 for ever":                 {manifest, forEver, answerStatus(429), "after 10 tries"},
		"503 on a manifest":            {manifest, 5, answerStatus(503), ""},
		"500 on a layer":               {layer, 5, answerStatus(500), ""},
		"502 for ever":                 {layer, forEver, answerStatus(502), "after 6 tries"},
		"a lost layer":                 {layer, forEver, answerStatus(404), "404 Not Found"},
		"a hang-up":                    {manifest, 2, hangUp, ""},
		"a cut manifest":               {manifest, 2, answerCut, ""},
		"more cuts than tries":         {layer, 60, answerCut, ""},
		"no ranges":                    {layer, forEver, withoutRanges(answerTruly), ""},
		"no ranges, and cuts":          {layer, 3, withoutRanges(answerCut), ""},
		"no ranges, and cuts for ever": {layer, forEver, withoutRanges(answerCut), "unexpected EOF"},
		"a stall before the headers":   {manifest, 1, silence, ""},
		"a stall in a layer":           {layer, 3, answerAltered(firstHalf, awaitClient), ""},
		"stalls for ever":              {layer, forEver, silence, "stalled"},
		"a wrong layer once":           {layer, 1, answerWrong, ""},
		"a wrong layer":                {layer, forEver, answerWrong, "is corrupt: its bytes have the digest"},
		"a layer of another size":      {layer, forEver, otherSize, "it has 5 bytes"},
		"a wrong manifest once":        {manifest, 1, answerWrong, ""},
		"a wrong manifest":             {manifest, forEver, answerWrong, "is corrupt"},
		"a wrong config":               {"/large/blobs/", forEver, answerWrong, "is corrupt"},
		"endless redirects":            {layer, forEver, loop, "redirects more than"},
	} {
		try := func(t *testing.T, noCache bool) {
			r := newFetchRig(t)
			r.opts.NoCache = noCache
			path := cmp.Or(c.path, r.addLarge())
			if strings.Contains(name, "stall") {
				r.opts.tuning.Stall = 300 * time.Millisecond
				r.opts.FirstByteTimeout = 300 * time.Millisecond
			}
			r.fault(path, c.times, c.fault)
			if c.refusal != "" {
				_ = r.refuse("/large:1", c.refusal)
				r.reg.Intercept(nil)
			}
			r.fetch() // after a refusal too: nothing wrong is kept
			if strings.Contains(r.log.String(), "cache's copy") {
				t.Errorf("wrong bytes reached the cache:\n%s", &r.log)
			}
		}
		t.Run(name, func(t *testing.T) { try(t, false) })
		if c.path == layer {
			t.Run(name+", with no cache", func(t *testing.T) { try(t, true) })
		}
	}
}

func TestACutDownloadResumes(t *testing.T) {
	r := newFetchRig(t)
	layer := testregistry.Digest(t, testregistry.Layer("pauselinux/amd64", 1000))
	r.fault(layer, 2, answerCut)
	r.fetch()
	get := "GET /v2/pause/blobs/" + layer
	if got, want := r.reg.Requests(layer), []string{get, get + " bytes=512-1023", get + " bytes=768-1023"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	r := newFetchRig(t)
	throttle := func(after string) registryFault {
		return func(_ *testregistry.Registry, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", after)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
	r.fault("/manifests/3.10", 1, throttle("1"))
	start := time.Now()
	if r.fetch(); time.Since(start) < time.Second {
		t.Errorf("asked again after %s", time.Since(start))
	}
	r.fault("/manifests/3.10", 1, throttle("21600"))
	_ = r.refuse("429", "asks to wait for 6h")
}

func TestPartsRunSideBySideAndGoStraightToStorage(t *testing.T) {
	r := newFetchRig(t)
	layer := r.addLarge()
	var together sync.WaitGroup
	together.Add(10)
	storage := testregistry.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// No part ends until all have begun.
		answer := r.reg.Answer(req)
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_ = http.NewResponseController(w).Flush()
		together.Done()
		together.Wait()
		_, _ = answer.Body.WriteTo(w)
	}))
	r.fault(layer, forEver, func(_ *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, storage.URL+req.URL.Path, http.StatusTemporaryRedirect)
	})
	r.fetch()
	if got := r.reg.Requests(layer); len(got) != 1 {
		t.Errorf("the registry was asked for %v", got)
	}
}

func TestSignedURLsAreRenewedAndNeverShown(t *testing.T) {
	r := newFetchRig(t)
	layer := r.addLarge()
	var used sync.Map
	var denyAll atomic.Bool
	storage := testregistry.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if _, again := used.LoadOrStore(req.URL.RawQuery, true); again || denyAll.Load() {
			http.Error(w, "<Error><Code>AccessDenied</Code><Request>"+req.URL.String()+"</Request></Error>", http.StatusForbidden)
			return
		}
		r.reg.Store.ServeHTTP(w, req)
	}))
	var serial atomic.Int64
	r.fault(layer, forEver, func(_ *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, fmt.Sprintf("%s%s?X-Amz-Signature=hidden%d", storage.URL, req.URL.Path, serial.Add(1)), http.StatusTemporaryRedirect)
	})
	r.fetch()
	r.opts.CacheDir = t.TempDir()
	denyAll.Store(true)
	r.wantNoLeak(r.refuse("403 Forbidden (AccessDenied)"), "hidden")
	storage.Close()
	r.wantNoLeak(r.refuse("after 4 tries"), "hidden")
}

func TestCancellingLeavesNothing(t *testing.T) {
	r := newFetchRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	r.fault(r.addLarge(), forEver, answerAltered(firstHalf, func(req *http.Request) { cancel(); awaitClient(req) }))
	if _, err := Fetch(ctx, r.out, r.opts); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	r.wantNothingLeft()
}

func TestOpenRemoteStreams(t *testing.T) {
	for _, wrong := range []bool{false, true} {
		r := newFetchRig(t)
		layer := r.addLarge()
		release := make(chan struct{})
		r.fault(layer, forEver, func(reg *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
			if !strings.HasSuffix(req.Header.Get("Range"), fmt.Sprint(10*rigPart-1)) {
				answerTruly(reg, w, req)
			} else if <-release; wrong {
				answerWrong(reg, w, req)
			} else {
				answerTruly(reg, w, req)
			}
		})
		b, done, err := openRemote(t.Context(), r.opts, nil)
		r.check(err)
		image, err := bundle.Resolve(t.Context(), b.Blobs, b.Images[1].Target, b.Platforms[0])
		r.check(err)
		blob, err := bundle.OpenVerified(t.Context(), b.Blobs, image.Layers[0])
		r.check(err)
		sum := image.Layers[0].Digest.Verifier()
		_, err = io.CopyN(sum, blob, 9*rigPart)
		close(release)
		r.check(err)
		n, err := io.Copy(sum, blob)
		if wrong && (!errors.Is(err, bundle.ErrCorrupt) || n == rigPart) || !wrong && (err != nil || !sum.Verified()) {
			t.Errorf("wrong is %t, and the last part gave %d bytes and %v", wrong, n, err)
		}
		r.check(errors.Join(blob.Close(), done()))
	}
}

func TestMirrors(t *testing.T) {
	r := newFetchRig(t)
	layer := r.addLarge()
	dead, partial := testregistry.New(t), testregistry.New(t)
	dead.Intercept(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	partial.Push("hub/pause:3.10", testregistry.Multi(t, "pause"))
	partial.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if strings.Contains(req.URL.Path, layer) {
			answerWrong(r.reg, w, req)
		} else if !strings.Contains(req.URL.Path, "/large/") {
			answerTruly(partial, w, req)
		} else {
			http.NotFound(w, req)
		}
	})
	r.opts.Spec.Registries = []spec.Registry{{Host: r.reg.Host, Mirrors: []string{dead.Host, partial.Host + "/hub"}}}
	info := r.fetch()
	if asked := r.reg.Requests("/pause/"); len(asked) > 0 || len(partial.Requests(layer)) == 0 || len(dead.Requests("")) > 2 {
		t.Errorf("the registry got %v, and the dead mirror %v", asked, dead.Requests(""))
	}
	r.opts.Spec.Registries, r.opts.CacheDir = nil, t.TempDir()
	if direct := r.fetch(); direct.SHA256 != info.SHA256 {
		t.Error("a mirror changed the bundle")
	}
}

func TestARegistryWithOnlySomePlatforms(t *testing.T) {
	other := testregistry.Digest(t, testregistry.Image(t, "linux/386", testregistry.Layer("pauselinux/386", 1000)))
	for _, status := range []int{http.StatusNotFound, http.StatusForbidden, http.StatusPreconditionFailed} {
		for _, asMirror := range []bool{false, true} {
			r := newFetchRig(t)
			r.fault(other, forEver, answerStatus(status))
			if asMirror { // of a registry that is out of reach
				upstream := testregistry.New(t)
				upstream.Stop()
				r.opts.Spec.Pause.Source = upstream.Host + "/pause:3.10"
				r.opts.Spec.Registries = []spec.Registry{{Host: upstream.Host, Mirrors: []string{r.reg.Host}}}
			}
			if r.fetch(); !strings.Contains(r.log.String(), "lacks 1 manifests or configs of other platforms") {
				t.Errorf("%d: no warning in:\n%s", status, &r.log)
			}
		}
	}
	r := newFetchRig(t)
	r.fault(other, forEver, answerStatus(http.StatusTooManyRequests))
	_ = r.refuse("429", "log in for a higher limit")
}
