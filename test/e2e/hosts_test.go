//go:build linux

package e2e_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// Neither registry exists: the node has only loopback. crictl shows that the node's own settings work.
func TestABakeUsesContainerdsHostsFiles(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		const registry, other = "registry.example.com", "other.example.com"
		// This mirror has a private CA, has its API under a path, and wants a header and "?ns=".
		needsHeader := testregistry.Before(func(w http.ResponseWriter, call testregistry.Call) bool {
			return call.Header.Get("X-Api-Key") != "open-sesame" && testregistry.Refuse(w, http.StatusForbidden, "DENIED")
		})
		mirror := &httptest.Server{Listener: r.Listen(), Config: &http.Server{Handler: needsHeader.Over(testregistry.UnderPath("/repository/hub", registry))(r.registry)}}
		mirror.StartTLS()
		t.Cleanup(mirror.Close)
		r.WriteFile("/etc/registries/"+registry+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: mirror.Certificate().Raw})))
		r.WriteFile("/etc/registries/"+registry+"/hosts.toml", fmt.Sprintf(
			"[host.%[1]q]\nca = 'ca.pem'\n[host.%[1]q.header]\nx-api-key = 'open-sesame'\n", mirror.URL+"/repository/hub"))
		// People often add skip_verify to a mirror that has no TLS at all.
		r.WriteFile("/etc/registries/_default/hosts.toml", fmt.Sprintf("[host.'http://%s']\nskip_verify = true\n", r.registry.Host))

		plugin := map[string]string{"2": "io.containerd.grpc.v1.cri", "3": "io.containerd.cri.v1.images"}[r.ConfigVersion()]
		r.WriteFile(testnode.ConfigFile, r.ReadFile(testnode.ConfigFile)+fmt.Sprintf("\n[plugins.%q.registry]\nconfig_path = '/etc/registries'\n", plugin))
		r.Must("systemctl restart containerd")
		r.registry.Push("pulled:1", testnode.PauseImage(t, "pulled"))
		r.registry.Push("second:1", testnode.PauseImage(t, "second"))
		r.Await("crictl pull " + registry + "/pulled:1")
		r.Must("crictl pull " + other + "/pulled:1")

		r.bake(registry + "/app:1 " + other + "/second:1")
		mirror.Close()
		r.registry.Stop()
		r.mustRunPod(registry+"/app:1", other+"/second:1")
	})
}
