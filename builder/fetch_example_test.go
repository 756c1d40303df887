package builder_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// exampleRegistry stands in for a real one. It has the image "pause:3.10". dir is an empty folder.
func exampleRegistry() (host, dir string, stop func()) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	host = server.Listener.Addr().String()
	moveTag(host + "/pause:3.10")
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	return host, dir, func() { server.Close(); _ = os.RemoveAll(dir) }
}

func moveTag(ref string) {
	tag, tagErr := name.NewTag(ref)
	image, err := random.Image(1024, 1)
	if err = errors.Join(tagErr, err); err == nil {
		err = remote.Write(tag, image)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleFetch() {
	host, dir, stop := exampleRegistry()
	defer stop()
	ctx := context.Background()

	fetched, err := builder.Fetch(ctx, filepath.Join(dir, "images.tar.zst"), builder.FetchOptions{
		Spec:     spec.Spec{Pause: spec.Pause{Source: host + "/pause:3.10"}, Platforms: []string{"linux/arm64"}},
		CacheDir: filepath.Join(dir, "cache"),
	})
	if err != nil {
		log.Fatal(err)
	}

	// On the other side of the air gap:
	info, err := builder.Inspect(ctx, fetched.File, builder.InspectOptions{SHA256: fetched.SHA256})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(info.PauseName, info.Platforms)
	// Output: localhost/kubernetes/pause:latest [linux/arm64]
}

func ExampleLock() {
	host, dir, stop := exampleRegistry()
	defer stop()
	ctx := context.Background()
	opts := builder.FetchOptions{Spec: spec.Spec{Pause: spec.Pause{Source: host + "/pause:3.10"}}, CacheDir: dir}

	locked, err := builder.Lock(ctx, opts)
	if err != nil {
		log.Fatal(err)
	}
	moveTag(host + "/pause:3.10")

	opts.Spec.Lock = locked.Lock
	info, err := builder.Fetch(ctx, filepath.Join(dir, "images.tar"), opts)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("fetched what was locked:", info.Images[0].Digest == locked.Pause.Digest)
	// Output: fetched what was locked: true
}

func ExamplePush() {
	host, dir, stop := exampleRegistry()
	defer stop()
	ctx := context.Background()
	file := filepath.Join(dir, "images.tar")
	if _, err := builder.Fetch(ctx, file, builder.FetchOptions{Spec: spec.Spec{Pause: spec.Pause{Source: host + "/pause:3.10"}}, CacheDir: dir}); err != nil {
		log.Fatal(err)
	}

	result, err := builder.Push(ctx, file, host+"/mirror", builder.PushOptions{})
	if err != nil {
		log.Fatal(err)
	}
	pushed := result.Images[0]
	fmt.Println(strings.TrimPrefix(pushed.Repository, host), pushed.Tags, pushed.Digest == pushed.SourceDigest)
	// Output: /mirror/pause [3.10] true
}
