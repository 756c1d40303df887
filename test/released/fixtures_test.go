//go:build linux && amd64

// Package released_test holds the promise that what a release wrote keeps working.
//
// testdata/e51e756 has that release's lock, bundle and node files, written from the spec and the config beside them.
// They are never edited.
package released_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

var record = flag.Bool("record", false, "write the fixtures that are lacking from what the released program writes")

const (
	fixtures = "testdata/e51e756"
	// The two programs, on a node.
	released = "/opt/released/prebake"
	today    = "/opt/today/prebake"
	// guardProgram is the one that the units run.
	guardProgram = "/usr/local/bin/prebake"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fixture(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(fixtures, name))
	check(t, err)
	return string(data)
}

// blobOf returns the blob that a path names, if it does.
func blobOf(name string) ([]byte, bool) {
	data, found := newImages().blobs[digest.NewDigestFromEncoded(digest.SHA256, path.Base(name))]
	return data, found
}

// fixtureFiles returns the regular files that SET.list names, in its order.
func fixtureFiles(t *testing.T, set string) []file {
	t.Helper()
	var files []file
	for line := range strings.Lines(fixture(t, set+".list")) {
		var f file
		_, err := fmt.Sscanf(line, "%o %s", &f.mode, &f.name)
		check(t, err)
		var isBlob bool
		f.data, isBlob = blobOf(f.name)
		if !isBlob {
			f.data = []byte(fixture(t, path.Join(set, f.name)))
		}
		files = append(files, f)
	}
	return files
}

// releasedBundle puts the bundle together from its members. Its checksum shows that these are the release's bytes.
func releasedBundle(t *testing.T) []byte {
	t.Helper()
	bundle := tarOf(fixtureFiles(t, "bundle")...)
	if got, want := fmt.Sprintf("%x  bundle.tar\n", sha256.Sum256(bundle)), fixture(t, "bundle.sha256"); got != want {
		t.Fatalf("the bundle's checksum is %s, and the release printed %s", got, want)
	}
	return bundle
}

// node is a test node that has both programs, and the spec in /root.
type node struct {
	*testnode.Node
	t *testing.T
}

func newNode(t *testing.T, opts testnode.Options) node {
	t.Helper()
	t.Parallel()
	n := node{testnode.New(t, opts), t}
	n.Bind(testnode.ReleasedCLI(t), released)
	n.Bind(testnode.CLI(t), today)
	n.WriteFile("/root/prebake.yaml", fixture(t, "prebake.yaml"))
	if opts.Flavor == "" {
		n.WriteFile(testnode.ConfigFile, fixture(t, "config.toml"))
	}
	return n
}

// online returns the start of a script that runs in /root, with the spec's registry in reach.
func (n node) online() string {
	proxy := &httptest.Server{Listener: n.Listen(), Config: &http.Server{Handler: newImages()}}
	proxy.Start()
	n.t.Cleanup(proxy.Close)
	return "cd /root; export HTTP_PROXY=" + proxy.URL + "\n"
}

func (n node) wantPod(images ...string) {
	n.t.Helper()
	check(n.t, n.RunPod(images...))
}

func TestTheFixturesAreWhatTheReleaseWrites(t *testing.T) {
	n := newNode(t, testnode.Options{Containerd: "1.7"})
	n.Boot()
	n.Must(n.online() + released + " lock\n" + released + " fetch -o bundle.tar >bundle.sha256")
	// With an earlier pause image, pinned by someone else, the receipt has more to say.
	n.Must(`cd /root; ctr -n k8s.io images import bundle.tar
		ctr -n k8s.io images tag ` + loose + ` registry.invalid/pause:3.10
		ctr -n k8s.io images label registry.invalid/pause:3.10 io.cri-containerd.pinned=pinned
		ctr -n k8s.io images label ` + app + ` io.cri-containerd.pinned=pinned`)
	n.Must(released + " install --dockershim-socket /root/bundle.tar")
	n.Must("crictl rmi " + app)
	n.Await(`grep '"repairs": *1' /var/lib/prebake/notes.json`)

	n.Must(`cd /root; mkdir bundle; tar -xf bundle.tar -C bundle
		tar -tf bundle.tar | (cd bundle; xargs stat -c '%a %n') >bundle.list
		ln -s / node
		(cd /; find etc/containerd etc/systemd/system etc/tmpfiles.d var/lib/prebake -type f \( -path '*prebake*' -o -name config.toml \) |
			LC_ALL=C sort | xargs stat -c '%a %n') >node.list`)
	names := []string{"prebake.lock", "bundle.sha256", "bundle.list", "node.list"}
	for _, set := range []string{"bundle", "node"} {
		for name := range strings.FieldsSeq(n.Must("cut -d' ' -f2 /root/" + set + ".list")) {
			if _, isBlob := blobOf(name); !isBlob {
				names = append(names, path.Join(set, name))
			}
		}
	}
	for _, name := range names {
		written := n.Run("cat /root/" + name).Stdout
		if *record {
			writeIfLacking(t, filepath.Join(fixtures, name), written)
		}
		hasTheTime := path.Base(name) == "notes.json"
		if kept := fixture(t, name); written != kept && !hasTheTime {
			t.Errorf("the release writes %s as\n%s\nand the fixture is\n%s", name, written, kept)
		}
	}
}

func writeIfLacking(t *testing.T, name, text string) {
	t.Helper()
	if _, err := os.Stat(name); err == nil {
		return
	}
	check(t, os.MkdirAll(filepath.Dir(name), fs.ModePerm))
	check(t, os.WriteFile(name, []byte(text), 0o644))
}
