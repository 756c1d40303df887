//go:build linux

package builder

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	reg "github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// registryHabit is something that a real registry or proxy does. The comment on each one links to a public report.
type registryHabit struct {
	name  string
	habit reg.Habit
	// mirrorPath, if set, makes the proxy a mirror of an empty registry, with its API under this path.
	mirrorPath string
	// referrersRefusal is part of the error of a fetch with --referrers, where that cannot work.
	referrersRefusal string
	// toolsFail lists which of "crane", "cosign 2" and "cosign 3" cannot get through the proxy. The test checks the list.
	toolsFail []string
}

func registryHabits(t *testing.T, upstream string) []registryHabit {
	throttling := reg.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }))
	referrersGet := func(status int, code string) reg.Habit {
		return reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			return call.Kind == "referrers" && reg.Refuse(w, status, code)
		})
	}
	return []registryHabit{
		{name: "none", habit: reg.Before(func(http.ResponseWriter, reg.Call) bool { return false })},
		{name: "the referrers API", habit: reg.ReferrersAPI(func(*ocispec.Descriptor) {})},
		// https://github.com/sigstore/cosign/issues/2973
		{name: "Artifactory forbids a missing tag", habit: reg.ForbidsMissingTags()},
		// https://github.com/containerd/containerd/issues/3533
		{name: "Artifactory takes a blob only by PATCH", habit: reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			return call.Method == http.MethodPut && call.Kind == "blobs" && call.ContentLength > 0 && reg.Refuse(w, http.StatusBadRequest, "BLOB_UPLOAD_INVALID")
		})},
		// https://github.com/git-pkgs/proxy/issues/303
		{name: "a mirror under a path that needs ns", habit: reg.UnderPath("/repository/hub", upstream), mirrorPath: "/repository/hub/v2/"},
		// https://github.com/artifacthub/hub/issues/4785
		{name: "GHCR redirects referrers to a site that throttles", habit: reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			if call.Kind == "referrers" {
				http.Redirect(w, call.Request, throttling.URL+"/-/v2/packages/referrers/sha256", http.StatusSeeOther)
			}
			return call.Kind == "referrers"
		}), toolsFail: []string{"cosign 3"}},
		{name: "referrers are throttled", habit: referrersGet(http.StatusTooManyRequests, "TOOMANYREQUESTS"), referrersRefusal: "429", toolsFail: []string{"cosign 3"}},
		{name: "referrers are refused", habit: referrersGet(http.StatusForbidden, "DENIED"), referrersRefusal: "403", toolsFail: []string{"cosign 3"}},
		// https://github.com/quay/quay/pull/3071
		{name: "Quay answers 400 for referrers", habit: referrersGet(http.StatusBadRequest, "MANIFEST_INVALID")},
		{name: "a web page answers for referrers", habit: reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			if call.Kind == "referrers" {
				fmt.Fprint(w, "<html>Welcome</html>")
			}
			return call.Kind == "referrers"
		})},
		// https://github.com/oras-project/oras-go/issues/1396
		{name: "GitLab answers a missing fallback tag with the image", habit: reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			isFallback := call.Reads() && strings.HasPrefix(call.Reference, "sha256-") && !strings.Contains(call.Reference, ".")
			return isFallback && call.Manifest(call.Reference).Code == http.StatusNotFound &&
				reg.Replay(w, call.Manifest(strings.Replace(call.Reference, "-", ":", 1)))
		})},
		// https://github.com/aws/containers-roadmap/issues/2837 and https://github.com/project-zot/zot/issues/2584
		{name: "a cold cache knows no digest", habit: coldCache},
		// https://github.com/cloudflare/serverless-registry/issues/67
		{name: "a proxy limits a request to 1 MiB", habit: reg.BodyLimit(1 << 20), toolsFail: []string{"crane"}},
		// https://github.com/kitops-ml/kitops/issues/777
		{name: "Artifact Registry takes no chunks", habit: reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			return call.Header.Get("Content-Range") != "" && reg.Refuse(w, http.StatusMethodNotAllowed, "UNSUPPORTED")
		})},
		// https://github.com/actions/attest-build-provenance/issues/80
		{name: "Artifact Registry has immutable tags and no referrers API", habit: reg.ImmutableTags(http.StatusBadRequest, "TAG_INVALID")},
		// https://github.com/goharbor/harbor/pull/20207
		{name: "Harbor lists a referrer with a wrong size", habit: reg.ReferrersAPI(func(entry *ocispec.Descriptor) { entry.Size += 2000 })},
		// https://github.com/goharbor/harbor/issues/20808
		{name: "Harbor's cache lists no referrers", habit: reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			isCached := call.Kind == "referrers" && strings.HasPrefix(call.Repository, "source/")
			if isCached {
				fmt.Fprintf(w, `{"schemaVersion":2,"mediaType":%q,"manifests":[]}`, ocispec.MediaTypeImageIndex)
			}
			return isCached
		})},
		// https://github.com/containers/image/issues/2203 and https://github.com/quay/clair/issues/1554
		{name: "Harbor and Quay have their own codes for a 404", habit: reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			missing := call.Reads() && call.Kind == "manifests" && call.Manifest(call.Reference).Code == http.StatusNotFound
			return missing && reg.Refuse(w, http.StatusNotFound, map[bool]string{true: "TAG_EXPIRED", false: "NOT_FOUND"}[call.IsTag()])
		})},
		// https://github.com/giantswarm/retagger/pull/353
		{name: "Quay answers 401 for a repository that does not exist", habit: hidesMissingRepositories, toolsFail: []string{"crane"}},
		// https://github.com/ivanilves/lstags/issues/186
		{name: "Red Hat sends no digest header", habit: reg.ImmutableTags(http.StatusBadRequest, "TAG_INVALID").Over(
			reg.After(func(answer *httptest.ResponseRecorder, _ reg.Call) { answer.Header().Del("Docker-Content-Digest") }))},
		// https://github.com/Azure/acr/issues/217
		{name: "ACR's storage refuses a token", habit: reg.Habit(asksForBasicWhenATokenRunsOut).Over(redirectsToStorage(t))},
		// https://github.com/Azure/acr/issues/466
		{name: "ACR asks for Basic, but takes only a token", habit: asksForBasicWhenATokenRunsOut},
	}
}

// coldCache answers 404 to a digest in a source repository until a tag of that repository has been requested.
func coldCache(store http.Handler) http.HandlerFunc {
	var warm sync.Map
	return reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
		if call.IsTag() && !strings.HasPrefix(call.Reference, "sha256-") {
			warm.Store(call.Repository, true)
		}
		_, isWarm := warm.Load(call.Repository)
		return !isWarm && strings.HasPrefix(call.Repository, "source/") && reg.Refuse(w, http.StatusNotFound, "MANIFEST_UNKNOWN")
	})(store)
}

// hidesMissingRepositories answers 401 to a read of a repository that has neither an image nor an upload.
func hidesMissingRepositories(store http.Handler) http.HandlerFunc {
	var created sync.Map
	return reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
		if !call.Reads() {
			created.Store(call.Repository, true)
		}
		_, exists := created.Load(call.Repository)
		return call.Kind != "" && !exists && call.Manifest("1").Code != http.StatusOK && reg.Refuse(w, http.StatusUnauthorized, "UNAUTHORIZED")
	})(store)
}

// asksForBasicWhenATokenRunsOut gives tokens to anyone. All tokens run out once, after the fifth request that has one.
func asksForBasicWhenATokenRunsOut(store http.Handler) http.HandlerFunc {
	var served atomic.Int64
	token := func() string { return strconv.FormatBool(served.Load() < 5) }
	return reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
		switch sent := call.Header.Get("Authorization"); {
		case call.URL.Path == "/token":
			fmt.Fprintf(w, `{"token":%q}`, token())
			return true
		case sent == "Bearer "+token():
			served.Add(1)
			return false
		case sent == "":
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token",service="test"`, call.Host))
		default:
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		}
		return reg.Refuse(w, http.StatusUnauthorized, "UNAUTHORIZED")
	})(store)
}

// redirectsToStorage sends each download of a blob to another server, which refuses a request that has authorization.
func redirectsToStorage(t *testing.T) reg.Habit {
	return func(store http.Handler) http.HandlerFunc {
		storage := reg.Serve(t, reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			return call.Header.Get("Authorization") != "" && reg.Refuse(w, http.StatusBadRequest, "InvalidAuthenticationInfo")
		})(store))
		return reg.Before(func(w http.ResponseWriter, call reg.Call) bool {
			isDownload := call.Method == http.MethodGet && call.Kind == "blobs"
			if isDownload {
				http.Redirect(w, call.Request, storage.URL+call.URL.Path, http.StatusTemporaryRedirect)
			}
			return isDownload
		})(store)
	}
}

// habitSuite is a real registry with one image for each of cosign's formats, and the tools that judge.
type habitSuite struct {
	registry *reg.Registry
	// upstream is an empty registry, for a proxy that is a mirror.
	upstream string
	crane    testsign.Program
	// signers and digests are keyed by the last part of the image's repository.
	signers map[string]testsign.Cosign
	digests map[string]string
}

func newHabitSuite(t *testing.T) habitSuite {
	underTag := testsign.NewCosign(t, testsign.Tag)
	asReferrer := underTag
	asReferrer.Format = testsign.Bundle
	s := habitSuite{
		registry: reg.NewDistribution(t, testnode.Tool(t, "docker-registry")),
		upstream: reg.New(t).Host,
		crane:    testsign.NewProgram(t, "crane"),
		signers:  map[string]testsign.Cosign{"cosign2": underTag, "cosign3": asReferrer},
		digests:  map[string]string{},
	}
	for name, signer := range s.signers {
		index := reg.Index(t, reg.Image(t, "linux/amd64", reg.Layer("large", 1<<20+1000)), reg.Image(t, "linux/arm64", reg.Layer(name, 1000)))
		s.registry.Push("source/"+name+":1", index)
		s.digests[name] = reg.Digest(t, index)
		pinned := s.registry.Host + "/source/" + name + "@" + s.digests[name]
		signer.Sign(t, pinned)
		signer.Attest(t, pinned)
	}
	return s
}

func TestRegistryHabits(t *testing.T) {
	s := newHabitSuite(t)
	for i, h := range registryHabits(t, s.upstream) {
		t.Run(h.name, func(t *testing.T) { s.run(t, h, fmt.Sprint("copy", i)) })
	}
}

func (s habitSuite) run(t *testing.T, h registryHabit, prefix string) {
	r := newTrustRig(t)
	r.opts.tuning.PartSize = 0
	proxy := s.registry.Proxy(t)
	// Each step meets a proxy that has seen nothing, with an empty cache.
	step := func() {
		proxy.Intercept(h.habit(proxy.Store))
		r.opts.CacheDir = t.TempDir()
	}
	host := proxy.Host
	if h.mirrorPath != "" {
		host = s.upstream
		r.opts.Spec.Registries = []spec.Registry{{Host: host, Mirrors: []string{"http://" + proxy.Host + h.mirrorPath}}}
	}
	r.only(host+"/source/cosign2:1", host+"/source/cosign3:1")
	r.opts.Spec.Platforms = []string{spec.AllPlatforms}

	step()
	locked, err := Lock(t.Context(), r.opts)
	r.check(err)
	if got := locked.Images[0].Digest; got != s.digests["cosign2"] {
		t.Errorf("locked %s, want %s", got, s.digests["cosign2"])
	}
	r.opts.Spec.Lock = locked.Lock
	step()
	r.fetch()

	step()
	r.opts.Spec.Trust = []spec.TrustRule{s.signers["cosign2"].Rule()}
	r.opts.Referrers = true
	attachments := 2
	if h.referrersRefusal != "" {
		_ = r.refuse(h.referrersRefusal, "without --referrers")
		r.opts.Referrers, attachments = false, 1
	}
	for _, image := range r.fetch().Images {
		if len(image.Signers) != 1 || image.Attachments != attachments {
			t.Errorf("got %+v, want one signer and %d attachments", image, attachments)
		}
	}

	step()
	for range 2 { // The second push finds everything there.
		_, err = Push(t.Context(), r.out, proxy.Host+"/"+prefix, pushTrusting(r))
		r.check(err)
	}
	step()
	s.judge(t, h, proxy.Host, prefix)
}

// judge has cosign verify what was pushed, and crane do the same job, through the same proxy.
func (s habitSuite) judge(t *testing.T, h registryHabit, proxy, prefix string) {
	results := map[string]error{}
	// The image goes through a folder, so that crane uploads each blob and does not mount it.
	dir := t.TempDir()
	s.crane.Run(t, dir, "pull", "--format=oci", proxy+"/source/cosign2:1", "image")
	_, results["crane"] = s.crane.Try(t, dir, "push", "image", proxy+"/"+prefix+"/by-crane:1")
	for name, signer := range s.signers {
		pushed := "/" + prefix + "/source/" + name + ":1"
		err := signer.Verify(t, "verify", proxy+pushed)
		results["cosign "+name[len("cosign"):]] = err
		if err != nil && signer.Verify(t, "verify", s.registry.Host+pushed) != nil {
			t.Errorf("cosign cannot verify %s even without the proxy: %v", pushed, err)
		}
	}
	for tool, err := range results {
		if fails := slices.Contains(h.toolsFail, tool); fails != (err != nil) {
			t.Errorf("%s should fail: %t, but got: %v", tool, fails, err)
		}
	}
}

// pushTrusting returns the options for a push of the rig's bundle.
func pushTrusting(r trustRig) PushOptions {
	return PushOptions{Reporting: r.opts.Reporting, Trust: r.opts.Spec.Trust, tuning: r.opts.tuning.Tuning}
}
