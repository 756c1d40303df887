package builder

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

func TestFetchNames(t *testing.T) {
	r := newFetchRig(t)
	app, no := testregistry.Multi(t, "app"), false
	r.opts.Spec.Images = []spec.Image{{
		Source: r.reg.Push("eks/app:1", app), Aliases: []string{"app:v1"}, EKSRegions: []string{"us-west-2", "cn-north-1"}, Pin: &no, Unpack: &no,
	}}
	r.add(r.opts.Spec.Pause.Source, r.reg.Push("pause:same", testregistry.Multi(t, "pause")))
	appAt, pauseAt := "@"+testregistry.Digest(t, app), "@"+testregistry.Digest(t, testregistry.Multi(t, "pause"))
	var appNames []string
	for _, repository := range []string{
		r.reg.Host + "/eks/app",
		"602401143452.dkr.ecr-fips.us-west-2.amazonaws.com/eks/app",
		"602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/app",
		"918309763551.dkr.ecr.cn-north-1.amazonaws.com.cn/eks/app",
	} {
		appNames = append(appNames, repository+":1", repository+appAt)
	}
	want := []BundleImage{{
		Source: r.reg.Host + "/pause:3.10", Digest: pauseAt[1:], Pause: true, Pin: true, Unpack: true, Size: 1024,
		Names: []string{r.reg.Host + "/pause:3.10", r.reg.Host + "/pause:same", r.reg.Host + "/pause" + pauseAt, spec.DefaultPauseName},
	}, {
		Source: r.reg.Host + "/eks/app:1", Digest: appAt[1:], Size: 1024,
		Names: append(appNames, "docker.io/library/app:v1", "docker.io/library/app"+appAt),
	}}
	fetched := r.fetch()
	if diff := cmp.Diff(want, fetched.Images); diff != "" {
		t.Error(diff)
	}
	inspected, err := Inspect(t.Context(), r.out, InspectOptions{})
	r.check(err)
	if diff := cmp.Diff(fetched, inspected); diff != "" {
		t.Error(diff)
	}
	data, err := os.ReadFile(r.out)
	r.check(err)
	if sum := sha256.Sum256(data); fetched.SHA256 != hex.EncodeToString(sum[:]) || fetched.Size != int64(len(data)) {
		t.Errorf("reported %s and %d bytes for a file with %x and %d", fetched.SHA256, fetched.Size, sum, len(data))
	}
}

func TestFetchTakesOnlyWantedLayersAndEachOnce(t *testing.T) {
	r := newFetchRig(t)
	r.opts.Spec.Platforms = []string{"linux/arm64", "linux/amd64"}
	r.add(r.reg.Push("twin:1", testregistry.Multi(t, "pause")))
	r.fetch()
	data, err := os.ReadFile(r.out)
	r.check(err)
	for platform, want := range map[string]int{"linux/amd64": 1, "linux/arm64": 1, "linux/386": 0} {
		d := testregistry.Digest(t, testregistry.Layer("pause"+platform, 1000))
		if got, members := len(r.reg.Requests(d)), bytes.Count(data, []byte("blobs/sha256/"+d[7:])); got != want || members != want {
			t.Errorf("%s: %d downloads and %d members, want %d", platform, got, members, want)
		}
	}
}

func TestFetchAdoptsPause(t *testing.T) {
	r := newFetchRig(t)
	r.opts.Spec.Pause = spec.Pause{Adopt: true}
	if info := r.fetch(); len(info.Images) != 0 || info.PauseName != spec.DefaultPauseName || len(r.reg.Requests("")) > 0 {
		t.Errorf("got %+v after %v", info, r.reg.Requests(""))
	}
}

func TestTenFetchesGiveOneChecksum(t *testing.T) {
	for _, name := range []string{"images.tar", "images.tar.zst"} {
		r := newFetchRig(t)
		r.out = filepath.Join(filepath.Dir(r.out), name)
		r.addLarge()
		for i := range 4 {
			r.add(r.reg.Push(fmt.Sprintf("app%d:%d", i/2, i), testregistry.Multi(t, fmt.Sprint(i/2))))
		}
		r.add(r.reg.Push("huge:1", testregistry.Image(t, "linux/amd64", testregistry.Layer("several zstd blocks", 3<<20))))
		locked, err := Lock(t.Context(), r.opts)
		r.check(err)
		r.opts.Spec.Lock = locked.Lock
		random, sums := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
		for i := range 10 {
			random.Shuffle(len(r.opts.Spec.Images), func(a, b int) {
				r.opts.Spec.Images[a], r.opts.Spec.Images[b] = r.opts.Spec.Images[b], r.opts.Spec.Images[a]
			})
			if r.opts.Concurrency = 1 + 3*i; i%3 == 0 {
				r.opts.CacheDir = t.TempDir()
			}
			sums[r.fetch().SHA256] = true
			r.reg.Push("app0:0", testregistry.Multi(t, fmt.Sprint("moved", i)))
		}
		data, err := os.ReadFile(r.out)
		r.check(err)
		if compressed := bundle.Compression(data) == "zstd"; len(sums) != 1 || compressed != strings.HasSuffix(name, ".zst") {
			t.Errorf("%s: compressed is %t, and the checksums are %v", name, compressed, sums)
		}
	}
}

func TestLock(t *testing.T) {
	r := newFetchRig(t)
	app := testregistry.Multi(t, "app")
	ref := r.reg.Push("app:1", app)
	r.add(ref)
	first, err := Lock(t.Context(), r.opts)
	r.check(err)
	at := testregistry.Digest(t, app)
	if diff := cmp.Diff([]LockedImage{{Source: ref, Digest: at, Reference: ref + "@" + at}}, first.Images); diff != "" {
		t.Error(diff)
	}
	if got := r.reg.Requests(testregistry.Digest(t, testregistry.Layer("applinux/amd64", 1000))); len(got) > 0 {
		t.Errorf("locking downloaded a layer: %v", got)
	}

	r.reg.Push("app:1", testregistry.Multi(t, "newer"))
	moved, err := Lock(t.Context(), r.opts)
	r.check(err)
	if changes := first.Lock.Changes(moved.Lock); len(changes) != 1 || changes[0].From != at || moved.Digest == first.Digest {
		t.Errorf("after the tag moved: changes %v, digest of the set %s", changes, moved.Digest)
	}

	byReference := r.opts
	byReference.Spec = spec.Spec{Pause: spec.Pause{Source: first.Pause.Reference}, Images: []spec.Image{{Source: first.Images[0].Reference}}, Lock: first.Lock}
	byReference.Spec.Platforms = []string{"linux/arm64"}
	again, err := Lock(t.Context(), byReference)
	r.check(err)
	if again.Digest != first.Digest {
		t.Errorf("the references give the set %s, not %s", again.Digest, first.Digest)
	}

	r.opts.Spec.Lock = first.Lock
	online := r.fetch()
	r.reg.Stop()
	if offline := r.fetch(); offline.SHA256 != online.SHA256 || offline.Images[1].Digest != at {
		t.Errorf("offline: got %+v", offline)
	}
	r.add(r.reg.Host + "/more:1")
	_ = r.refuse("does not fit", "/more:1", "prebake lock")
}

func TestTheDigestOfASetFollowsAnImagesPlatforms(t *testing.T) {
	r := newFetchRig(t)
	r.add(r.reg.Push("app:1", testregistry.Multi(t, "app")))
	both := []string{"linux/amd64", "linux/arm64"}
	r.opts.Spec.Platforms = both
	digestFor := func(platforms ...string) string {
		r.opts.Spec.Images[0].Platforms = platforms
		result, err := Lock(t.Context(), r.opts)
		r.check(err)
		return result.Digest
	}
	if digestFor(both[0]) == digestFor() || digestFor(both[0]) == digestFor(both[1]) {
		t.Error("an AMI that has other images would get the same name")
	}
	if digestFor(both...) != digestFor() {
		t.Error("naming every platform changes the digest")
	}
}

func TestFetchSaysWhatAReferenceHolds(t *testing.T) {
	r := newFetchRig(t)
	chart := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), "application/vnd.cncf.helm.config.v1+json")
	foreign := func(platform string) v1.Image {
		return testregistry.Image(t, platform, testregistry.Layer(platform, 10))
	}
	r.add(
		r.reg.Push("chart:1", chart),
		r.reg.Push("single:1", foreign("linux/arm64")),
		r.reg.Push("index:1", testregistry.Index(t, foreign("linux/386"), foreign("windows/amd64"), testregistry.Attestation(t, ""))),
		r.reg.Push("secret:1", testregistry.Image(t, "linux/amd64", static.NewLayer([]byte("x"), types.OCILayer+"+encrypted"))),
		r.reg.Host+"/ancient:1", r.reg.Host+"/portal:1", r.reg.Host+"/endless:1", r.reg.Host+"/typo:1",
	)
	r.reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
		switch strings.Split(req.URL.Path, "/")[2] {
		case "ancient":
			w.Header().Set("Docker-Content-Digest", "sha256:"+strings.Repeat("a", 64))
			fmt.Fprint(w, `{"schemaVersion":1,"fsLayers":[]}`)
		case "portal":
			fmt.Fprint(w, "<html>Please sign in</html>")
		case "endless":
			_, _ = io.Copy(w, rand.NewChaCha8([32]byte{}))
		default:
			r.reg.Store.ServeHTTP(w, req)
		}
	})
	lines := strings.Split(r.refuse().Error(), "\n")
	for i, want := range [][2]string{
		{"ancient", "Docker schema 1"},
		{"chart", "Helm chart"},
		{"endless", "limit of 4 MiB"},
		{"index", "no image for platform linux/amd64: it holds linux/386, windows/amd64"},
		{"portal", `"text/html; charset=utf-8", not a manifest`},
		{"secret", "encrypted"},
		{"single", "no image for platform linux/amd64: it holds linux/arm64"},
		{"typo", "check the repository's name"},
	} {
		if i >= len(lines) || !strings.Contains(lines[i], "/"+want[0]+":1") || !strings.Contains(lines[i], want[1]) {
			t.Errorf("line %d lacks %q:\n%s", i, want, strings.Join(lines, "\n"))
		}
	}
	if got := r.reg.Requests("/typo/"); len(got) != 1 {
		t.Errorf("a wrong name was asked for %d times", len(got))
	}
}

func TestFetchRefusesATagWithTwoMeanings(t *testing.T) {
	r := newFetchRig(t)
	old := testregistry.Multi(t, "old")
	ref := r.reg.Push("app:1", old)
	r.add(ref, ref+"@"+testregistry.Digest(t, old))
	if info := r.fetch(); len(info.Images) != 2 {
		t.Errorf("one image under two references gave %+v", info.Images)
	}
	r.reg.Push("app:1", testregistry.Multi(t, "new"))
	_ = r.refuse("claim the name", "different images")
}

func TestFetchKeepsTheOldBundleWhenItFails(t *testing.T) {
	r := newFetchRig(t)
	good := r.fetch()
	r.add(r.reg.Host + "/typo:1")
	_, err := Fetch(t.Context(), r.out, r.opts)
	r.wantError(err, "404")
	_, err = Inspect(t.Context(), r.out, InspectOptions{SHA256: good.SHA256})
	r.check(err)
	for path, want := range map[string]string{t.TempDir(): "is a folder", filepath.Join(r.home, "no", "b.tar"): "in folder", "b.tar.gz": ".tar.zst"} {
		_, err = Fetch(t.Context(), path, r.opts)
		r.wantError(err, want)
	}
}

func TestInspectNamesEveryCorruptLayer(t *testing.T) {
	r := newFetchRig(t)
	r.opts.Spec.Platforms = []string{"linux/amd64", "linux/arm64"}
	r.fetch()
	data, err := os.ReadFile(r.out)
	r.check(err)
	var digests []string
	for _, platform := range r.opts.Spec.Platforms {
		d := testregistry.Digest(t, testregistry.Layer("pause"+platform, 1000))
		data[bytes.Index(data, []byte("blobs/sha256/"+d[7:]))+600]++
		digests = append(digests, d)
	}
	r.check(os.WriteFile(r.out, data, 0o644))
	_, err = Inspect(t.Context(), r.out, InspectOptions{})
	r.wantError(err, digests...)
}

func TestFetchReportsProgressToTheEnd(t *testing.T) {
	r := newFetchRig(t)
	r.addLarge()
	var mu sync.Mutex
	var done []int64
	r.opts.Progress = func(p Progress) {
		mu.Lock()
		defer mu.Unlock()
		if done = append(done, p.Done); p.Step != "downloading" || p.Total != 10*rigPart+1024 {
			t.Errorf("got %+v", p)
		}
	}
	r.fetch()
	if len(done) < 10 || !slices.IsSorted(done) || done[len(done)-1] != 10*rigPart+1024 {
		t.Errorf("got %v", done)
	}
}

func TestBuildsShareACache(t *testing.T) {
	r := newFetchRig(t)
	layer := r.addLarge()
	var group errgroup.Group
	sums := make([]string, 6)
	for i := range sums {
		group.Go(func() error {
			info, err := Fetch(t.Context(), r.out, r.opts)
			if err == nil {
				sums[i] = info.SHA256
			}
			return err
		})
	}
	r.check(group.Wait())
	if got := r.reg.Requests(layer); len(got) != 10 || len(slices.Compact(sums)) != 1 {
		t.Errorf("%d requests for a layer of 10 parts, and the checksums %v", len(got), sums)
	}
}

func TestACorruptCacheIsMendedOrNamed(t *testing.T) {
	r := newFetchRig(t)
	layer := r.addLarge()
	locked, err := Lock(t.Context(), r.opts)
	r.check(err)
	r.opts.Spec.Lock = locked.Lock
	good := r.fetch()
	spoil := func(pattern string) {
		blobs, _ := filepath.Glob(filepath.Join(r.opts.CacheDir, "blobs", "sha256", pattern))
		for i, blob := range blobs {
			data, err := os.ReadFile(blob)
			r.check(err)
			data[len(data)/2]++
			r.check(os.WriteFile(blob, data[:len(data)-i%2], 0o644))
		}
	}
	spoil("*")
	if mended := r.fetch(); mended.SHA256 != good.SHA256 || !strings.Contains(r.log.String(), layer+" is corrupt") {
		t.Errorf("got %s after:\n%s", mended.SHA256, &r.log)
	}
	spoil(layer[7:])
	r.reg.Stop()
	_ = r.refuse("cache's copy of " + layer + " is corrupt")
}

func TestPruneCache(t *testing.T) {
	r := newFetchRig(t)
	layer := r.addLarge()
	r.fetch()
	blobs, _ := filepath.Glob(filepath.Join(r.opts.CacheDir, "blobs", "*", "*"))
	for _, blob := range blobs {
		r.check(os.Chtimes(blob, time.Time{}, time.Now().Add(-48*time.Hour)))
	}
	r.opts.Spec.Images = nil
	r.fetch()
	result, err := PruneCache(t.Context(), PruneOptions{CacheDir: r.opts.CacheDir, UnusedFor: time.Hour})
	r.check(err)
	if _, err := os.Stat(filepath.Join(r.opts.CacheDir, "blobs", "sha256", layer[7:])); err == nil || result.RemovedBlobs != 3 || result.KeptBlobs != len(blobs)-3 {
		t.Errorf("of %d blobs, want the unused manifest, config and layer gone: %+v", len(blobs), result)
	}

	_, done, err := openRemote(t.Context(), r.opts, nil)
	r.check(err)
	waited := false
	logger := slog.New(slog.NewTextHandler(writerFunc(func() { waited = true; r.check(done()) }), nil))
	result, err = PruneCache(t.Context(), PruneOptions{CacheDir: r.opts.CacheDir, Reporting: Reporting{Logger: logger}})
	r.check(err)
	if !waited || result.KeptBlobs != 0 || result.RemovedBlobs != len(blobs)-3 {
		t.Errorf("waited is %t, and the result %+v", waited, result)
	}

	r.writeHome("index.json", "{}")
	_, err = PruneCache(t.Context(), PruneOptions{CacheDir: r.home})
	r.wantError(err, "not a prebake cache")

	// A layout that was once given as the cache has blobs of its own.
	r.check(os.WriteFile(filepath.Join(r.opts.CacheDir, "oci-layout"), nil, 0o644))
	_, err = PruneCache(t.Context(), PruneOptions{CacheDir: r.opts.CacheDir})
	r.wantError(err, "is also an OCI layout")
}

type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) { f(); return len(p), nil }

func TestAWSCredentialsAreNeverShown(t *testing.T) {
	opts := FetchOptions{AWS: AWSCredentials{AccessKeyID: "hidden1", SecretAccessKey: "hidden2", SessionToken: "hidden3"}}
	var shown bytes.Buffer
	fmt.Fprintf(&shown, "%v %+v %#v %s", opts, &opts, opts, opts.AWS)
	slog.New(slog.NewJSONHandler(&shown, nil)).Info("", "aws", opts.AWS)
	if err := json.NewEncoder(&shown).Encode(opts.AWS); err != nil || strings.Contains(shown.String(), "hidden") {
		t.Errorf("got %s, %v", &shown, err)
	}
}
