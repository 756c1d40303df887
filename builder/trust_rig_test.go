//go:build linux

package builder

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// trustRig is a [fetchRig] that adopts pause, so that a test signs only the images that it adds.
type trustRig struct{ *fetchRig }

func newTrustRig(t *testing.T, rules ...spec.TrustRule) trustRig {
	r := trustRig{newFetchRig(t)}
	r.opts.Spec.Pause = spec.Pause{Adopt: true}
	r.opts.Spec.Trust = rules
	return r
}

// useReferrersAPI swaps the registry for one that keeps lists of referrers itself.
func (r trustRig) useReferrersAPI() {
	r.reg = testregistry.New(r)
	r.reg.ServeReferrers()
}

// pushed is an index for several platforms in the rig's registry.
type pushed struct {
	// tagged and pinned are its references by tag and by digest.
	tagged, pinned string
	digest         string
	// layer is the digest of amd64's.
	layer string
}

func (r trustRig) push(repository, tag string) pushed {
	seed := repository + tag
	index := testregistry.Multi(r, seed)
	digest := testregistry.Digest(r, index)
	return pushed{
		tagged: r.reg.Push(repository+":"+tag, index),
		pinned: r.reg.Host + "/" + repository + "@" + digest,
		digest: digest,
		layer:  testregistry.Digest(r, testregistry.Layer(seed+"linux/amd64", 1000)),
	}
}

func (r trustRig) only(sources ...string) {
	r.opts.Spec.Images = nil
	r.add(sources...)
}

// refuseImage checks that neither Lock nor Fetch takes an image, and that its layer was never asked for.
func (r trustRig) refuseImage(image pushed, parts ...string) {
	r.Helper()
	r.only(image.tagged)
	parts = append(parts, image.tagged, "trust rule")
	r.wantUntrusted(r.refuse(parts...))
	_, err := Lock(r.Context(), r.opts)
	r.wantUntrusted(err, parts...)
	if asked := r.reg.Requests("GET /v2/app/blobs/" + image.layer); len(asked) > 0 {
		r.Errorf("a layer of a refused image was downloaded: %q", asked)
	}
}

func (r trustRig) wantUntrusted(err error, parts ...string) {
	r.Helper()
	r.wantError(err, parts...)
	if !errors.Is(err, ErrUntrusted) {
		r.Errorf("%v is of the kind %q, want untrusted", err, ErrorKind(err))
	}
}

func (r trustRig) inspect(file string, rules ...spec.TrustRule) (*BundleInfo, error) {
	return Inspect(r.Context(), file, InspectOptions{Trust: rules})
}

// rewrite returns a well-formed copy of the rig's bundle after edit, which may draw on the blobs of more bundles.
func (r trustRig) rewrite(edit func(images []bundle.Image), more ...string) string {
	r.Helper()
	var blobs anyOf
	var description bundle.Description
	for _, name := range append(more, r.out) {
		f, err := bundle.Open(r.Context(), name, bundle.OpenOptions{})
		r.check(err)
		defer f.Close()
		blobs = append(blobs, f.Blobs)
		description = f.Description
	}
	edit(description.Images)
	var out bytes.Buffer
	r.check(bundle.Write(r.Context(), &out, &bundle.Bundle{Description: description, Blobs: blobs}))
	return r.write("edited.tar", out.Bytes())
}

func (r trustRig) write(name string, data []byte) string {
	r.Helper()
	file := filepath.Join(r.TempDir(), name)
	r.check(os.WriteFile(file, data, 0o644))
	return file
}

type anyOf []bundle.Blobs

func (all anyOf) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	at := slices.IndexFunc(all, func(blobs bundle.Blobs) bool { return bundle.Probe(ctx, blobs, blob) == nil })
	if at < 0 {
		return nil, fs.ErrNotExist
	}
	return all[at].Open(ctx, blob)
}

// retarget makes a signature's payload name another image, and leaves the signature as it is.
func retarget(t *testing.T, signature testsign.Layer, from, to pushed) testsign.Layer {
	t.Helper()
	replace := func(data []byte) []byte {
		return bytes.ReplaceAll(data, []byte(strings.TrimPrefix(from.digest, "sha256:")), []byte(strings.TrimPrefix(to.digest, "sha256:")))
	}
	changed := replace(signature.Data)
	if encoded := regexp.MustCompile(`"payload":\s*"([^"]+)"`).FindSubmatch(changed); encoded != nil {
		encoding := base64.StdEncoding
		if signature.MediaType == "application/jose+json" {
			encoding = base64.RawURLEncoding
		}
		payload, err := encoding.DecodeString(string(encoded[1]))
		if err != nil {
			t.Fatal(err)
		}
		changed = bytes.Replace(changed, encoded[1], encoding.AppendEncode(nil, replace(payload)), 1)
	}
	if bytes.Equal(changed, signature.Data) {
		t.Fatalf("the signature does not name %s: %s", from.digest, changed)
	}
	signature.Data = changed
	return signature
}
