//go:build linux

package testnode

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Registry is a plain-HTTP registry on a node's loopback.
type Registry struct {
	// Host is "127.0.0.1:PORT".
	Host string

	t        TB
	handler  http.Handler
	server   *http.Server
	requests atomic.Int64
	sent     atomic.Int64
}

// Registry starts an empty registry that the node, and commands run beside it, can reach.
func (n *Node) Registry() *Registry {
	n.t.Helper()
	l := n.Listen()
	r := &Registry{Host: l.Addr().String(), t: n.t, handler: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	r.server = &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.requests.Add(1)
		r.handler.ServeHTTP(counted{w, &r.sent}, req)
	})}
	go func() { _ = r.server.Serve(l) }()
	n.t.Cleanup(r.Stop)
	return r
}

// Push stores an image or an index as "repository:tag", and returns its full reference.
func (r *Registry) Push(repoTag string, image remote.Taggable) string {
	r.t.Helper()
	ref, err := name.ParseReference(r.Host + "/" + repoTag)
	check(r.t, err)
	check(r.t, remote.Push(ref, image, remote.WithTransport(direct{r.handler})))
	return ref.String()
}

// ServeHTTP lets a test put its own server in front of the registry.
func (r *Registry) ServeHTTP(w http.ResponseWriter, req *http.Request) { r.handler.ServeHTTP(w, req) }

// Requests counts what the registry was asked over the network.
func (r *Registry) Requests() int64 { return r.requests.Load() }

// TakeSent returns how many bytes the registry has sent over the network since the last call.
func (r *Registry) TakeSent() int64 { return r.sent.Swap(0) }

type counted struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (c counted) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.ResponseWriter.Write(p)
}

// Stop takes the registry away for good.
func (r *Registry) Stop() { _ = r.server.Close() }

// direct reaches a handler from outside its network namespace.
type direct struct{ http.Handler }

func (d direct) RoundTrip(req *http.Request) (*http.Response, error) {
	served := req.Clone(req.Context())
	if served.Body == nil {
		served.Body = http.NoBody
	}
	w := httptest.NewRecorder()
	d.ServeHTTP(w, served)
	resp := w.Result()
	resp.Request = req
	return resp, served.Body.Close()
}

// PauseImage returns a stand-in pause image for this machine: /pause waits for a signal.
// It serves as an application too. Each variant has its own image ID and its own layer.
func PauseImage(t TB, variant string) v1.Image {
	t.Helper()
	program, err := os.ReadFile(Build(t, "./test/testnode/pause"))
	check(t, err)
	return Image(t, Layer(t, File("pause", string(program)), File("variant", variant)))
}

// Image returns an image for this machine that has these layers and runs /pause.
func Image(t TB, layers ...v1.Layer) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH,
		RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/pause"}},
	})
	check(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	check(t, err)
	return image
}

// Entry is a member of a layer.
type Entry struct {
	tar.Header
	Content string
}

// File returns the entry of an executable file.
func File(name, content string) Entry {
	return Entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o755}, content}
}

// Layer returns a gzip layer of entries.
func Layer(t TB, entries ...Entry) v1.Layer {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		e.Size = int64(len(e.Content))
		check(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Content)
		check(t, err)
	}
	check(t, w.Close())
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(buf.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
	check(t, err)
	return layer
}
