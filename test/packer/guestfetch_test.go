//go:build linux

package packer_test

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// behindPassword serves the rig's registry to those who know the password.
func (r *rig) behindPassword(user, password string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if u, p, _ := req.BasicAuth(); u != user || p != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.registry.ServeHTTP(w, req)
	})
}

// private puts the rig's registry behind TLS, with a certificate of its own, and a password.
// It returns the new host and the certificate.
func (r *rig) private(user, password string) (host, certificate string) {
	server := &httptest.Server{Listener: r.Listen(), Config: &http.Server{ErrorLog: log.New(io.Discard, "", 0)}}
	server.Config.Handler = r.behindPassword(user, password)
	server.StartTLS()
	r.t.Cleanup(server.Close)
	return server.Listener.Addr().String(), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func TestTheGuestFetchesForItself(t *testing.T) {
	const password, awsSecret = "registry-s3cret", "aws-s3cret"
	r := bootedRig(t)
	r.Must("mount -t tmpfs -o size=64k,noexec,mode=1777 tmpfs /tmp")
	host, certificate := r.private("me", password)
	auth := base64.StdEncoding.EncodeToString([]byte("me:" + password))
	r.packer.Write("ca.pem", certificate)
	r.packer.Write("config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, auth))
	r.packer.Env = append(r.packer.Env, "DOCKER_CONFIG="+r.packer.Dir, "PACKER_LOG=1", "PACKER_LOG_PATH=log")
	app := strings.Replace(r.app, r.registry.Host, host, 1)
	template := func(forward bool) string {
		return r.template("", fmt.Sprintf(`
			fetch_on = "guest"
			images   = [%q]
			registry {
			  host    = %q
			  ca_file = "ca.pem"
			}
			forward_docker_credentials = %t
			aws_access_key_id          = "AKIAEXAMPLE"
			aws_secret_access_key      = %q
			guest_environment          = { AWS_EC2_METADATA_DISABLED = "true" }`, app, host, forward, awsSecret))
	}

	fails(t, r.packer.Build(template(false)), app)
	r.wantNoStaging()
	succeeds(t, r.packer.Build(template(true)), "Running prebake bake", "Baked 2 images")

	if _, err := os.Stat(filepath.Join(r.packer.Dir, ".cache", "prebake")); err == nil {
		t.Error("the host fetched too")
	}
	for _, secret := range []string{password, auth, awsSecret} {
		if strings.Contains(r.hostFile("log"), secret) {
			t.Errorf("%s is in Packer's log", secret)
		}
		const noMatch = 1 // and not 2, for a search that failed
		if search := r.Run("grep -rlF -D skip " + secret + " /etc /root /home /var /tmp /run/log /dev/shm /opt"); search.Code != noMatch {
			t.Errorf("searching the guest for %s: %s", secret, search)
		}
	}
	if left := r.Must(`find /root /home /var/cache /var/tmp /tmp /var/lib -ipath '*prebake*' ! -path /var/lib/prebake ! -path '/var/lib/prebake/*' -o -ipath '*prebake*cache*'`); left != "" {
		t.Errorf("left on the guest: %s", left)
	}
	r.wantPodOffline(app)
}
