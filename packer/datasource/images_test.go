package datasource

import (
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/zclconf/go-cty/cty"
)

func TestExecute(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	ref := server.Listener.Addr().String() + "/app:1"
	image, _ := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "arm64", RootFS: v1.RootFS{Type: "layers"}})
	layer, _ := random.Layer(10, types.DockerLayer)
	image, _ = mutate.AppendLayers(image, layer)
	digest, _ := image.Digest()
	tag, _ := name.NewTag(ref)
	if err := remote.Write(tag, image); err != nil {
		t.Fatal(err)
	}
	execute := func(settings map[string]any) (cty.Value, error) {
		var d Images
		if err := d.Configure(settings, map[string]any{"cache_dir": t.TempDir()}); err != nil {
			return cty.NilVal, err
		}
		return d.Execute()
	}

	out, err := execute(map[string]any{"pause_image": ref, "platforms": "linux/arm64"})
	if err != nil || out.GetAttr("pause_image").AsString() != ref+"@"+digest.String() || out.GetAttr("images").LengthInt() != 0 {
		t.Errorf("pause alone: %#v, %v", out, err)
	}
	out, err = execute(map[string]any{"adopt_pause": true, "images": ref, "platforms": "linux/arm64"})
	if err != nil || out.GetAttr("pause_image").AsString() != "" || out.GetAttr("digests").AsValueMap()[ref].AsString() != digest.String() {
		t.Errorf("an adopted pause: %#v, %v", out, err)
	}
	for setting, manifest := range map[string]string{"manifests": "containers: [{image: '%s'}]", "manifests_all": "agentImage: '%s'"} {
		file := filepath.Join(t.TempDir(), "operator.yaml")
		if err := os.WriteFile(file, fmt.Appendf(nil, manifest, ref), 0o644); err != nil {
			t.Fatal(err)
		}
		out, err = execute(map[string]any{"adopt_pause": true, setting: []string{file}, "platforms": "linux/arm64"})
		if err != nil || out.GetAttr("digests").AsValueMap()[ref].AsString() != digest.String() {
			t.Errorf("%s: %#v, %v", setting, out, err)
		}
	}
	t.Chdir(t.TempDir())
	for file, text := range map[string]string{"base.yaml": "platforms: linux/arm64", "team.yaml": "images: " + ref} {
		if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	composed := map[string]any{"spec_files": []string{"base.yaml", "team.yaml"}, "adopt_pause": true}
	if out, err = execute(composed); err != nil || out.GetAttr("images").LengthInt() != 1 {
		t.Errorf("two specs: %#v, %v", out, err)
	}
	composed["locked"] = true
	if _, err = execute(composed); err == nil || !strings.Contains(err.Error(), "a lock is required") {
		t.Errorf("with no lock: %v", err)
	}
	if _, err = execute(map[string]any{"pause_image": ref, "platforms": "linux/amd64"}); err == nil || !strings.Contains(err.Error(), "linux/arm64") {
		t.Errorf("a missing platform: %v", err)
	}
}
