package builder

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"golang.org/x/time/rate"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// official returns an index with the platforms of Docker's official images, each with an attestation.
func official(t *testing.T, seed string) v1.ImageIndex {
	var images []v1.Image
	for _, platform := range []string{"linux/amd64", "linux/arm/v6", "linux/arm/v7", "linux/arm64/v8", "linux/386", "linux/ppc64le", "linux/s390x"} {
		images = append(images, testregistry.Image(t, platform, testregistry.Layer(seed+platform, 100)), testregistry.Attestation(t, seed+platform))
	}
	return testregistry.Index(t, images...)
}

func answerError(code int, reason, message string) registryFault {
	return func(_ *testregistry.Registry, w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"errors":[{"code":%q,"message":%q}]}`, reason, message)
	}
}

// ECR Public's limit is one request a second. Here both that and the client's waits are a hundredth as long.
func TestThirtyImagesFromARegistryThatAllowsOneRequestAtATime(t *testing.T) {
	const speed = 100
	r := newFetchRig(t)
	r.opts.tuning.RetryDelay = retry.DefaultDelay / speed
	for i := range 30 {
		r.add(r.reg.Push(fmt.Sprintf("app%d:1", i), testregistry.Multi(t, fmt.Sprint(i))))
	}
	limit := rate.NewLimiter(speed, 1)
	var served, refused atomic.Int64
	r.fault("", forEver, func(reg *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
		if limit.Allow() {
			served.Add(1)
			answerTruly(reg, w, req)
			return
		}
		refused.Add(1)
		answerError(http.StatusTooManyRequests, "TOOMANYREQUESTS", "Rate exceeded")(reg, w, req)
	})
	r.fetch()
	if refused.Load() > served.Load() {
		t.Errorf("it did not slow down: %d requests were refused, and %d served", refused.Load(), served.Load())
	}
}

func TestAHostThatRefusesEverythingIsGivenUpOnceForAllImages(t *testing.T) {
	r := newFetchRig(t)
	for i := range 30 {
		r.add(fmt.Sprintf("%s/app%d:1", r.reg.Host, i))
	}
	r.fault("", forEver, answerStatus(http.StatusTooManyRequests))
	_ = r.refuse("429", "log in for a higher limit")
	if got := len(r.reg.Requests("")); got >= 31*retry.ThrottledTries {
		t.Errorf("each image went through all its tries: %d requests", got)
	}
}

// dockerHub serves the rig's registry as docker.io.
func (r *fetchRig) dockerHub() {
	internet := testregistry.NewInternet(r, tls.NoClientCert, map[string]http.Handler{"registry-1.docker.io": r.reg})
	r.opts.Spec.Registries = []spec.Registry{{Host: "docker.io", Proxy: internet.Proxy, CAFile: internet.CertFile}}
	r.opts.Spec.Pause = spec.Pause{Adopt: true}
}

func TestDockerHubIsAskedOnlyForTheManifestsThatAreNeeded(t *testing.T) {
	r := newFetchRig(t)
	r.dockerHub()
	for i := range 7 {
		r.reg.Push(fmt.Sprintf("library/app%d:1", i), official(t, fmt.Sprint(i)))
		r.add(fmt.Sprintf("app%d:1", i))
	}
	pulls := func() int {
		defer r.reg.Intercept(nil)
		return len(slices.DeleteFunc(r.reg.Requests("/manifests/"), func(request string) bool { return strings.HasPrefix(request, "HEAD") }))
	}
	// The index, amd64, and 386 for ctr.
	first := r.fetch()
	if got := pulls(); got != 7*3 {
		t.Errorf("7 images took %d pulls", got)
	}
	// With the index in the cache: arm64, and both 32-bit ones for ctr.
	r.opts.Spec.Platforms = []string{"linux/arm64"}
	r.fetch()
	if got := pulls(); got != 7*3 {
		t.Errorf("their other platform took %d pulls", got)
	}
	r.opts.Spec.Platforms = []string{"linux/amd64"}
	again := r.fetch()
	if got := pulls(); got != 0 || again.SHA256 != first.SHA256 {
		t.Errorf("from a cache with more in it, %d pulls gave %s, not %s", got, again.SHA256, first.SHA256)
	}
	moved := official(t, "moved")
	r.reg.Push("library/app0:1", moved)
	if got := r.fetch().Images[0].Digest; got != testregistry.Digest(t, moved) {
		t.Errorf("a tag that moved still gives %s", got)
	}
}

func TestASpentQuotaStopsAtOnce(t *testing.T) {
	const tooMany = http.StatusTooManyRequests
	for name, fault := range map[string]registryFault{
		"Docker Hub's words": answerError(tooMany, "TOOMANYREQUESTS", "You have reached your unauthenticated pull rate limit."),
		"ECR Public's words": answerError(tooMany, "TOOMANYREQUESTS", "Data limit exceeded"),
		"Docker Hub's header": func(_ *testregistry.Registry, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Ratelimit-Remaining", "0;w=21600")
			w.WriteHeader(tooMany)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFetchRig(t)
			r.fault("/manifests/", forEver, fault)
			err := r.refuse("the quota is spent", "log in")
			if got := r.reg.Requests(""); len(got) != 1 || !errors.Is(err, failure.RateLimited) {
				t.Errorf("got %v after %v", err, got)
			}
		})
	}
}

func TestAProxyMayBeSilentUntilItHasTheLayer(t *testing.T) {
	const stall = 250 * time.Millisecond
	for _, headersFirst := range []bool{false, true} {
		r := newFetchRig(t)
		r.opts.tuning.Stall = stall
		layer := testregistry.Digest(t, testregistry.Layer("pauselinux/amd64", 1000))
		r.fault(layer, forEver, func(reg *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
			if headersFirst {
				_ = http.NewResponseController(w).Flush()
			}
			select {
			case <-time.After(3 * stall):
				_, _ = reg.Answer(req).Body.WriteTo(w)
			case <-req.Context().Done():
			}
		})
		r.fetch()
		if got := r.reg.Requests(layer); len(got) != 1 || !strings.Contains(r.log.String(), "waiting up to 10m") {
			t.Errorf("asked %v, and said:\n%s", got, &r.log)
		}
		r.opts.CacheDir = t.TempDir()
		r.opts.FirstByteTimeout = stall
		r.fault(layer, forEver, func(_ *testregistry.Registry, _ http.ResponseWriter, req *http.Request) { awaitClient(req) })
		_ = r.refuse("after 2 tries", "--first-byte-timeout")
	}
}

// slowHandler calls a function for each message that holds some text, and takes no lock meanwhile.
type slowHandler struct {
	slog.Handler
	text string
	call func()
}

func (h slowHandler) Handle(_ context.Context, record slog.Record) error {
	if strings.Contains(record.Message, h.text) {
		h.call()
	}
	return nil
}

func TestNothingIsLoggedOnceAFetchHasReturned(t *testing.T) {
	const stall = 250 * time.Millisecond
	r := newFetchRig(t)
	r.opts.tuning.Stall = stall
	began := make(chan struct{})
	var logging atomic.Bool
	r.opts.Logger = slog.New(slowHandler{Handler: r.opts.Logger.Handler(), text: "has sent nothing", call: sync.OnceFunc(func() {
		logging.Store(true)
		defer logging.Store(false)
		close(began)
		time.Sleep(4 * stall)
	})})
	layer := testregistry.Digest(t, testregistry.Layer("pauselinux/amd64", 1000))
	r.fault(layer, forEver, func(reg *testregistry.Registry, w http.ResponseWriter, req *http.Request) {
		select {
		case <-began:
			answerTruly(reg, w, req)
		case <-req.Context().Done():
		}
	})
	r.fetch()
	if logging.Load() {
		t.Error("Fetch returned while its logger was still at work")
	}
}

// rawIndex is an index with exactly these bytes.
type rawIndex []byte

func (i rawIndex) RawManifest() ([]byte, error) { return i, nil }

func TestAWrongSizeOfAnotherPlatformIsNoObstacle(t *testing.T) {
	r := newFetchRig(t)
	index := testregistry.Multi(t, "app")
	r.reg.Push("app:right", index)
	withWrongSize := func(entry int, by int64) {
		manifest, err := mutate.AppendManifests(index).IndexManifest()
		r.check(err)
		manifest.Manifests[entry].Size += by
		data, err := json.Marshal(manifest)
		r.check(err)
		r.opts.Spec.Images = []spec.Image{{Source: r.reg.Push("app:wrong", rawIndex(data))}}
	}
	for _, by := range []int64{-1, 1, 1 << 30} {
		r.log = bytes.Buffer{}
		withWrongSize(0, by)
		r.fetch()
		if !strings.Contains(r.log.String(), "with a wrong size") {
			t.Errorf("no warning in:\n%s", &r.log)
		}
	}
	withWrongSize(1, 1)
	_ = r.refuse("is corrupt")
}
