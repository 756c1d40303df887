//go:build linux

package testsign

import (
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// Reach returns the reference under which a [Signer] finds an image of a node's registry. That listens in
// the node's own network, so it gets a second address on this one's loopback.
func Reach(t testing.TB, registry *testnode.Registry, tagged string) string {
	t.Helper()
	host := testregistry.Serve(t, registry).Listener.Addr().String()
	ref, err := name.ParseReference(strings.Replace(tagged, registry.Host, host, 1))
	check(t, err)
	desc, err := remote.Head(ref)
	check(t, err)
	return ref.Context().Digest(desc.Digest.String()).String()
}
