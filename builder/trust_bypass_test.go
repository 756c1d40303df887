//go:build linux

package builder

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/request"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

func TestAnIncludedFileTightensThePolicyAndNeverLoosensIt(t *testing.T) {
	signer := testsign.NewCosign(t, testsign.Tag)
	r := newTrustRig(t)
	unsigned, signed := r.push("team/app", "1"), r.push("team/app", "2")
	signer.Sign(t, signed.pinned)
	key := func(match string) string {
		return fmt.Sprintf("trust: [{match: %q, cosign_keys: %q}]", match, signer.PublicKey)
	}
	excuse := func(match string) string { return fmt.Sprintf("trust: [{match: %q, unsigned: true}]", match) }
	team := r.reg.Host + "/team/**"

	for name, c := range map[string]struct {
		including, first, second string
		takesSigned              bool
	}{
		"a wide excuse":             {key("**"), excuse("*.*/**"), "version: 1", true},
		"a narrow excuse":           {key("**"), excuse(team), "version: 1", true},
		"a stricter rule":           {excuse("**"), key(team), "version: 1", true},
		"an excuse beside a policy": {"", excuse(team), key("**"), true},
		"the same rule twice":       {key("**"), key("**"), "version: 1", true},
		"a rule for other images":   {key("**"), key("example.com/**"), "version: 1", true},
		"an image that it admits":   {key("example.com/**"), excuse(team), "version: 1", false},
		"one that a sibling admits": {"", key("example.com/**"), excuse(team), false},
	} {
		dir := t.TempDir()
		for file, content := range map[string]string{"prebake.yaml": "include: [a.yaml, b.yaml]\n" + c.including, "a.yaml": c.first, "b.yaml": c.second} {
			r.check(os.WriteFile(filepath.Join(dir, file), []byte(content), 0o644))
		}
		for image, want := range map[string]bool{unsigned.tagged: false, signed.tagged: c.takesSigned} {
			var err error
			r.opts.Spec, err = spec.Load(spec.Input{File: filepath.Join(dir, "prebake.yaml"), AdoptPause: true, Images: []spec.Image{{Source: image}}})
			r.check(err)
			info, err := Fetch(t.Context(), r.out, r.opts)
			switch {
			case !want:
				r.wantUntrusted(err, "trust rule")
			case err != nil || len(info.Images[0].Signers) == 0:
				t.Errorf("%s: the signed image gave %+v, %v", name, info, err)
			}
		}
	}
}

func TestPauseMeetsItsRuleUnderAnyName(t *testing.T) {
	signer := testsign.NewCosign(t, testsign.Tag)
	r := newTrustRig(t)
	pause := r.push("app", "1")
	r.opts.Spec.Pause = spec.Pause{Source: pause.tagged, Name: pause.tagged}
	r.fetch()
	unsignedBundle := r.rewrite(func([]bundle.Image) {})
	for _, match := range []string{"localhost/kubernetes/pause", "**/kubernetes/pause"} {
		rules := []spec.TrustRule{{Match: match, CosignKeys: []string{signer.PublicKey}}, {Match: "**", Unsigned: true}}
		_, err := r.inspect(unsignedBundle, rules...)
		r.wantUntrusted(err, "localhost/kubernetes/pause")
		r.opts.Spec.Trust = rules
		r.wantUntrusted(r.refuse("localhost/kubernetes/pause"))
	}
	signer.Sign(t, pause.pinned)
	r.fetch()
}

func TestASignedBundleIsNoWayIntoAnUncheckedOne(t *testing.T) {
	signer := testsign.NewCosign(t, testsign.Tag)
	r := newTrustRig(t, signer.Rule())
	app := r.push("app", "1")
	signer.Sign(t, app.pinned)
	r.only(app.tagged)
	r.fetch()
	r.only(r.rewrite(func(images []bundle.Image) { images[0].Signers = images[0].RecordedSigners }))
	r.fetch()

	r.opts.Spec.Trust = nil
	r.wantUntrusted(r.refuse("records who signed"))
	// An AMI's build and Packer's data source call Lock by themselves, so its result vouches for nothing.
	_, err := Lock(t.Context(), r.opts)
	r.wantUntrusted(err, "records who signed")
	locked, err := Relock(t.Context(), RelockOptions{FetchOptions: r.opts})
	r.check(err)
	r.opts.Spec.Lock = locked.Lock
	r.fetch()
}

func TestKeylessDemandsTheCertificateLogsReceipt(t *testing.T) {
	authority := testsign.NewLoggedAuthority(t)
	r := newTrustRig(t, authority.Rule())
	for tag, receipt := range map[string]testsign.Receipt{"none": testsign.NoReceipt, "forged": testsign.ForgedReceipt} {
		image := r.push("app", tag)
		authority.Sign(t, image.pinned, receipt)
		r.refuseImage(image, "certificate timestamp")
	}
	image := r.push("app", "logged")
	authority.Sign(t, image.pinned, testsign.ValidReceipt)
	r.only(image.tagged)
	if signers := r.fetch().Images[0].Signers; len(signers) != 1 || signers[0].Method != "keyless" {
		t.Errorf("got %+v", signers)
	}
}

func TestABundlesSourceMustBeANameOfItsImage(t *testing.T) {
	r := newTrustRig(t)
	r.only(r.reg.Push("app:1", testregistry.Multi(t, "app")))
	own := r.fetch().Images[0].Source
	f, err := bundle.Open(t.Context(), r.out, bundle.OpenOptions{})
	r.check(err)
	defer f.Close()
	for _, source := range []string{"registry.k8s.io/kube-proxy:v1", r.reg.Host + "/app:2", own + "\n  signer  the release key", "./a.tar\n  signer  me", ""} {
		f.Images[0].Source = source
		// Writing and opening a bundle both validate its description.
		r.wantError(bundle.Write(t.Context(), new(bytes.Buffer), &f.Bundle), "not one of its names")
	}
}

func TestUnderAPolicyNoByteOfAForgedLayerIsGivenOut(t *testing.T) {
	r := newTrustRig(t, spec.TrustRule{Match: "**", Unsigned: true})
	layer := testregistry.Layer("large", 10*rigPart)
	image := testregistry.Image(t, "linux/amd64", layer)
	r.only(r.reg.Push("app:1", image))
	manifest, err := image.Manifest()
	r.check(err)
	blob := ocispec.Descriptor{Digest: digest.Digest(manifest.Layers[0].Digest.String()), Size: manifest.Layers[0].Size}
	wantNoByte := func(b *bundle.Bundle) {
		t.Helper()
		content, err := b.Blobs.Open(t.Context(), blob)
		r.check(err)
		defer content.Close()
		if n, err := io.Copy(io.Discard, content); n > 0 || err == nil {
			t.Errorf("the extractor would get %d bytes, and then the error %v", n, err)
		}
	}

	r.fetch()
	forged := r.read(r.out)
	forged[len(forged)-2*rigPart] ^= 1 // the layer is the last member
	file, err := bundle.Open(t.Context(), r.write("forged.tar", forged), bundle.OpenOptions{})
	r.check(err)
	defer file.Close()
	check, err := request.Terms{Trust: r.opts.Spec.Trust}.Load(nil)
	r.check(err)
	checked, err := check(t.Context(), &file.Bundle)
	r.check(err)
	wantNoByte(checked)

	r.reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasSuffix(req.URL.Path, blob.Digest.String()) {
			http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(make([]byte, blob.Size)))
			return
		}
		r.reg.Store.ServeHTTP(w, req)
	})
	r.opts.CacheDir = t.TempDir()
	arriving, done, err := openRemote(t.Context(), r.opts, nil)
	r.check(err)
	defer func() { _ = done() }()
	wantNoByte(arriving)
}
