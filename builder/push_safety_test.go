//go:build linux

package builder

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// pushRig pushes the bundles of a [trustRig] into a real registry, where crane looks at the result.
type pushRig struct {
	trustRig
	to    *testregistry.Registry
	crane testsign.Program
}

func newPushRig(t *testing.T, rules ...spec.TrustRule) pushRig {
	to, crane := testregistry.NewDistribution(t, testnode.Tool(t, "docker-registry")), testsign.NewProgram(t, "crane")
	return pushRig{trustRig: newTrustRig(t, rules...), to: to, crane: crane}
}

// fetchFor fetches source for the platforms.
func (r pushRig) fetchFor(source string, platforms ...string) {
	r.Helper()
	r.only(source)
	r.opts.Spec.Platforms = platforms
	r.fetch()
}

func (r pushRig) tryPush(force bool) error {
	opts := pushTrusting(r.trustRig)
	opts.Force = force
	_, err := Push(r.Context(), r.out, r.to.Host, opts)
	return err
}

// refusePush checks that a push fails, and that it has only read from the registry.
func (r pushRig) refusePush(parts ...string) error {
	r.Helper()
	before := len(r.to.Requests(""))
	err := r.tryPush(false)
	r.wantError(err, append(parts, "--force")...)
	for _, request := range r.to.Requests("")[before:] {
		if !strings.HasPrefix(request, "GET ") && !strings.HasPrefix(request, "HEAD ") {
			r.Errorf("a refused push sent %s", request)
		}
	}
	return err
}

// wantPlatforms checks which of amd64 and arm64 crane finds under app:1.
func (r pushRig) wantPlatforms(want ...string) {
	r.Helper()
	for _, platform := range []string{"linux/amd64", "linux/arm64"} {
		config, err := r.crane.Try(r, "", "config", "--platform", platform, r.to.Host+"/app:1")
		if found := err == nil && strings.Contains(config, platform[len("linux/"):]); found != slices.Contains(want, platform) {
			r.Errorf("crane finds %s: %t, want only %q (%v)", platform, found, want, err)
		}
	}
}

func TestAPushTakesNoPlatformFromATag(t *testing.T) {
	const amd64, arm64 = "linux/amd64", "linux/arm64"
	r := newPushRig(t)
	r.fetchFor(r.reg.Push("app:1", testregistry.Multi(t, "week 1")), amd64, arm64)
	r.check(r.tryPush(false))
	// The registry has arm64 of this very index, so a bundle without it does no harm.
	r.fetchFor(r.reg.Host+"/app:1", amd64)
	r.check(r.tryPush(false))
	r.wantPlatforms(amd64, arm64)

	r.fetchFor(r.reg.Push("app:1", testregistry.Multi(t, "week 2")), amd64)
	err := r.refusePush("the tag 1 would lose linux/arm64")
	r.wantPlatforms(amd64, arm64)
	var advised []string
	for _, flag := range regexp.MustCompile(`--platform ([\w/]+)`).FindAllStringSubmatch(err.Error(), -1) {
		advised = append(advised, flag[1])
	}
	r.fetchFor(r.reg.Host+"/app:1", advised...)
	r.check(r.tryPush(false))
	r.wantPlatforms(amd64, arm64)

	r.fetchFor(r.reg.Push("app:1", testregistry.Image(t, amd64, testregistry.Layer("week 3", 100))), amd64)
	_ = r.refusePush("would lose linux/arm64", "not built for that")
	r.check(r.tryPush(true))
	r.wantPlatforms(amd64)

	// A single manifest states its platform only in its config.
	r.fetchFor(r.reg.Push("app:1", testregistry.Image(t, arm64, testregistry.Layer("week 4", 100))), arm64)
	_ = r.refusePush("would lose linux/amd64")
}

func TestAPlatformThatATagOnlyListsIsNoLoss(t *testing.T) {
	r := newPushRig(t)
	r.to = testregistry.New(t)
	r.to.AllowPartialIndexes()
	for _, week := range []string{"week 1", "week 2"} {
		r.fetchFor(r.reg.Push("app:1", testregistry.Multi(t, week)), "linux/amd64")
		r.check(r.tryPush(false))
	}
}

func TestAPushDoesNotReplaceATagThatItCannotRead(t *testing.T) {
	r := newPushRig(t)
	r.to.Push("app:1", testregistry.Multi(t, "old"))
	r.fetchFor(r.reg.Push("app:1", testregistry.Multi(t, "new")), "linux/amd64")
	refuseReads := func(status int, code string) {
		r.to.Intercept(testregistry.Before(func(w http.ResponseWriter, call testregistry.Call) bool {
			return call.Reads() && call.Kind == "manifests" && testregistry.Refuse(w, status, code)
		})(r.to.Store))
	}
	refuseReads(http.StatusPreconditionFailed, "PROJECTPOLICYVIOLATION") // Harbor, for an image that its policy blocks
	_ = r.refusePush("reading the tag 1", "412")
	refuseReads(http.StatusForbidden, "DENIED") // an account that may only push
	r.wantError(r.tryPush(false), "reading the tag 1", "403", "--force")
	r.to.Intercept(nil)
	r.wantPlatforms("linux/amd64", "linux/arm64")
	refuseReads(http.StatusForbidden, "DENIED")
	r.check(r.tryPush(true))
}

func TestAPushDoesNotPartAnImageFromItsSignature(t *testing.T) {
	signer := testsign.NewCosign(t, testsign.Bundle)
	r := newPushRig(t, signer.Rule())
	image := r.push("app", "1")
	signer.Sign(t, image.pinned)
	there := r.to.Host + "/app:1"

	r.fetchFor(image.tagged, "linux/amd64")
	_ = r.refusePush(image.digest, "--platform all")
	r.check(r.tryPush(true))
	if signer.Verify(t, "verify", there) == nil || !strings.Contains(r.log.String(), "does not hold for the new digest") {
		t.Errorf("a forced push should lose the signature, and say so:\n%s", &r.log)
	}

	r.fetchFor(image.tagged, spec.AllPlatforms)
	r.check(r.tryPush(false))
	r.check(signer.Verify(t, "verify", there))
	// Now that the registry has the whole index, a bundle for one platform will do.
	r.fetchFor(image.tagged, "linux/amd64")
	r.check(r.tryPush(false))
	r.check(signer.Verify(t, "verify", there))
}

func TestASignedIndexIsNotCutDownWhenTheRegistryRejectsAnEntry(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Tag)
	r := newPushRig(t, signer.Rule())
	image := r.push("app", "1")
	signer.Sign(t, image.pinned)
	r.fetchFor(image.tagged, spec.AllPlatforms)
	attestation := testregistry.Digest(t, testregistry.Attestation(t, "app1"))
	r.to.Intercept(testregistry.Before(func(w http.ResponseWriter, call testregistry.Call) bool {
		return call.Method == http.MethodPut && call.Reference == attestation && testregistry.Refuse(w, http.StatusMethodNotAllowed, "UNSUPPORTED")
	})(r.to.Store))
	r.wantError(r.tryPush(false), "No tag was changed", "--force")
	r.wantPlatforms()
}

func TestAnImmutableSignatureTagStopsOnlyItsOwnImage(t *testing.T) {
	ours, theirs := testsign.NewKeyless(t, testsign.Tag), testsign.NewKeyless(t, testsign.Tag)
	r := newPushRig(t, ours.Rule())
	app, other := r.push("app", "1"), r.push("other", "1")
	ours.Sign(t, app.pinned)
	ours.Sign(t, other.pinned)
	r.to.Push("app:earlier", testregistry.Multi(t, "app1"))
	theirs.Sign(t, r.to.Host+"/app@"+app.digest)
	r.only(app.tagged, other.tagged)
	r.opts.Spec.Platforms = []string{spec.AllPlatforms}
	r.fetch()

	r.to.Intercept(testregistry.ImmutableTags(http.StatusPreconditionFailed, "PRECONDITION")(r.to.Store))
	r.wantError(r.tryPush(false), ".sig", "immutable", "--force")
	r.wantPlatforms() // app:1 would not verify, so it is not there.
	r.crane.Run(t, "", "digest", r.to.Host+"/other:1")
	r.check(r.tryPush(true))
	r.wantPlatforms("linux/amd64", "linux/arm64")
}

// referrerOf returns a small artifact that is attached to subject.
func referrerOf(t *testing.T, subject v1.Image, seed string) v1.Image {
	desc, err := partial.Descriptor(subject)
	if err != nil {
		t.Fatal(err)
	}
	return mutate.Subject(testregistry.Attestation(t, seed), *desc).(v1.Image)
}

func TestTheWorkOfAPushIsLinearInTheReferrers(t *testing.T) {
	const referrers = 200
	r := newPushRig(t)
	r.useReferrersAPI()
	subject := testregistry.Image(t, "linux/amd64", testregistry.Layer("subject", 100))
	source := r.reg.Push("app:1", subject)
	for i := range referrers {
		referrer := referrerOf(t, subject, fmt.Sprint(i))
		r.reg.Push("app@"+testregistry.Digest(t, referrer), referrer)
	}
	r.opts.Referrers = true
	r.fetchFor(source, "linux/amd64")

	r.to = testregistry.New(t)
	var bytes atomic.Int64
	r.to.Intercept(testregistry.After(func(answer *httptest.ResponseRecorder, call testregistry.Call) {
		bytes.Add(call.ContentLength + int64(answer.Body.Len()))
	})(r.to.Store))
	r.check(r.tryPush(false))
	if requests := len(r.to.Requests("")); requests > 11*referrers || bytes.Load() > 2000*referrers {
		t.Errorf("%d referrers took %d requests and %d bytes", referrers, requests, bytes.Load())
	}
	if got := strings.Count(r.crane.Run(t, "", "manifest", r.to.Host+"/app:"+strings.Replace(testregistry.Digest(t, subject), ":", "-", 1)), `"digest"`); got != referrers {
		t.Errorf("crane finds %d referrers, want %d", got, referrers)
	}
}

// This test is the reason why prebake has its own push client. If it fails, a library may be able to replace that client.
// TestRegistryHabits shows that prebake gets through both of these proxies.
func TestWhatTheLibrariesCannotPush(t *testing.T) {
	oras := testsign.NewProgram(t, "oras") // It is built on oras-go.
	r := newPushRig(t)
	image := testregistry.Image(t, "linux/amd64", testregistry.Layer("large", 1<<20+1))
	source := r.reg.Push("app:1", image)
	write := func(reference string, image v1.Image) error {
		ref, err := name.ParseReference(r.to.Host + reference)
		r.check(err)
		return remote.Write(ref, image)
	}
	copyWithOras := func(repository string) error {
		_, err := oras.Try(t, "", "copy", "--recursive", "--from-plain-http", "--to-plain-http", source, r.to.Host+repository+":1")
		return err
	}
	r.to.Intercept(testregistry.BodyLimit(1 << 20)(r.to.Store))
	r.wantError(write("/ggcr:1", image), "413")
	r.wantError(copyWithOras("/oras"), "413")

	r.to.Intercept(testregistry.ImmutableTags(http.StatusBadRequest, "TAG_INVALID")(r.to.Store))
	r.check(write("/ggcr:1", image))
	first, second := referrerOf(t, image, "first"), referrerOf(t, image, "second")
	r.check(write("/ggcr@"+testregistry.Digest(t, first), first))
	r.wantError(write("/ggcr@"+testregistry.Digest(t, second), second), "TAG_INVALID")
}

func TestALimitOnARequestsSize(t *testing.T) {
	r := newPushRig(t)
	layer := testregistry.Layer("large", 1<<20)
	r.fetchFor(r.reg.Push("app:1", testregistry.Image(t, "linux/amd64", layer)), "linux/amd64")
	r.to.Intercept(testregistry.BodyLimit(10_000)(r.to.Store))
	r.wantError(r.tryPush(false), "413", "client_max_body_size")

	statesMinimum := testregistry.After(func(answer *httptest.ResponseRecorder, _ testregistry.Call) {
		answer.Header().Set("OCI-Chunk-Min-Length", "300000")
	})
	var sizes []int64
	r.to.Intercept(testregistry.BodyLimit(400_000).Over(statesMinimum).Over(testregistry.Before(func(_ http.ResponseWriter, call testregistry.Call) bool {
		if call.Header.Get("Content-Range") != "" {
			sizes = append(sizes, call.ContentLength)
		}
		return false
	}))(r.to.Store))
	r.check(r.tryPush(false))
	if want := []int64{300_000, 300_000, 300_000, 148_576}; !slices.Equal(sizes, want) {
		t.Errorf("the chunks had %v bytes, want %v", sizes, want)
	}
	content, err := layer.Compressed()
	r.check(err)
	want, err := io.ReadAll(content)
	if r.check(err); r.crane.Run(t, "", "blob", r.to.Host+"/app@"+testregistry.Digest(t, layer)) != string(want) {
		t.Error("crane reads other bytes than were pushed")
	}
}

func TestARegistryBehindAProxyNamesAWrongAddressForUploads(t *testing.T) {
	const host = "registry.example.com"
	r := newPushRig(t)
	r.fetchFor(r.reg.Push("app:1", testregistry.Multi(t, "app")), "linux/amd64")
	for i, wrong := range []string{"http://" + host + ":8443", "https://" + host} {
		r.to.Intercept(testregistry.After(func(answer *httptest.ResponseRecorder, _ testregistry.Call) {
			if _, path, found := strings.Cut(answer.Header().Get("Location"), "/v2/"); found {
				answer.Header().Set("Location", wrong+"/v2/"+path)
			}
		})(r.to.Store))
		internet := testregistry.NewInternet(t, tls.NoClientCert, map[string]http.Handler{host + ":8443": r.to, host: http.NotFoundHandler()})
		settings := []spec.Registry{{Host: host + ":8443", Proxy: internet.Proxy, CAFile: internet.CertFile}}
		_, err := Push(t.Context(), r.out, fmt.Sprint(host, ":8443/case", i), PushOptions{Registries: settings})
		r.check(err)
		r.crane.Run(t, "", "config", "--platform=linux/amd64", fmt.Sprint(r.to.Host, "/case", i, "/app:1"))
	}
}

func TestZotTakesNoDockerManifest(t *testing.T) {
	r := newPushRig(t)
	r.fetchFor(r.reg.Push("app:1", mutate.MediaType(testregistry.Image(t, "linux/amd64"), types.DockerManifestSchema2)), "linux/amd64")
	r.to.Intercept(testregistry.Before(func(w http.ResponseWriter, call testregistry.Call) bool {
		return strings.Contains(call.Header.Get("Content-Type"), "docker") && testregistry.Refuse(w, http.StatusUnsupportedMediaType, "MANIFEST_INVALID")
	})(r.to.Store))
	r.wantError(r.tryPush(false), "415", "docker2s2")
}

func TestASecondPushToDockerHub(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Tag)
	r := newPushRig(t, signer.Rule())
	image := r.push("app", "1")
	signer.Sign(t, image.pinned)
	r.fetchFor(image.tagged, spec.AllPlatforms)
	internet := testregistry.NewInternet(t, tls.NoClientCert, map[string]http.Handler{"registry-1.docker.io": r.to})
	opts := pushTrusting(r.trustRig)
	opts.Registries = []spec.Registry{{Host: "docker.io", Proxy: internet.Proxy, CAFile: internet.CertFile}}
	for range 2 { // Only Docker Hub's tags are looked up in the cache, and a push has no cache.
		_, err := Push(t.Context(), r.out, "docker.io/team", opts)
		r.check(err)
	}
}
