//go:build linux

package bench_test

import (
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// The slow registry behaves as S3 does from inside a region.
const (
	latency        = 50 * time.Millisecond
	bytesPerSecond = 20e6
)

// serve starts a read-only registry beside the node, and returns its host. It sends blobs straight from
// their files, so that it takes little of the two cores from whatever is being measured.
func (l *library) serve(n *testnode.Node, slow bool) string {
	listener := n.Listen()
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if slow {
			time.Sleep(latency)
			w = &throttled{ResponseWriter: w, start: time.Now()}
		}
		dir, last := path.Split(strings.TrimPrefix(r.URL.Path, "/v2/"))
		repository, isManifest := strings.CutSuffix(dir, "/manifests/")
		blob := digest.Digest(last)
		if isManifest {
			desc := l.manifests[last]
			if last == "1" {
				desc = l.manifests[repository]
			}
			blob = desc.Digest
			w.Header().Set("Content-Type", desc.MediaType)
		}
		switch {
		case r.URL.Path == "/v2/":
		case blob.Validate() != nil, strings.HasSuffix(dir, "/referrers/"):
			http.NotFound(w, r)
		default:
			w.Header().Set("Docker-Content-Digest", blob.String())
			http.ServeFile(w, r, l.path(blob))
			if length, err := strconv.ParseInt(w.Header().Get("Content-Length"), 10, 64); err == nil && r.Method == http.MethodGet {
				l.served.Add(length)
			}
		}
	})}
	go func() { _ = server.Serve(listener) }()
	l.b.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

// throttled limits one response. Over HTTP/1.1 that limits its connection.
type throttled struct {
	http.ResponseWriter
	start time.Time
	sent  int
}

func (t *throttled) Write(p []byte) (int, error) {
	t.sent += len(p)
	if ahead := time.Duration(float64(t.sent)/bytesPerSecond*float64(time.Second)) - time.Since(t.start); ahead > 5*time.Millisecond {
		time.Sleep(ahead)
	}
	return t.ResponseWriter.Write(p)
}
