package builder

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// writeHostsFile gives the rig a folder of containerd's with one file for a registry.
func (r *fetchRig) writeHostsFile(registry, name, content string) {
	r.Helper()
	root := r.TempDir()
	dir := filepath.Join(root, strings.Replace(registry, ":", "_", 1))
	if strings.Contains(registry, ":") {
		dir += "_"
	}
	r.check(os.Mkdir(dir, 0o755))
	r.check(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	r.opts.hostsDirs = []string{filepath.Join(root, "absent"), root}
	r.opts.CacheDir = r.TempDir()
}

func TestAMirrorThatMayNotResolveTagsServesOnlyDigests(t *testing.T) {
	r := newFetchRig(t)
	mirror := testregistry.New(t)
	mirror.Push("pause:real", testregistry.Multi(t, "pause"))
	mirror.Push("pause:3.10", testregistry.Multi(t, "forged"))
	r.writeHostsFile(r.reg.Host, "hosts.toml", fmt.Sprintf("[host.\"http://%s\"]\ncapabilities = [\"pull\"]\n", mirror.Host))
	if got, want := r.fetch().Images[0].Digest, testregistry.Digest(t, testregistry.Multi(t, "pause")); got != want {
		t.Errorf("got %s, want the registry's %s", got, want)
	}
	if fromRegistry := r.reg.Requests("/blobs/"); len(fromRegistry) > 0 {
		t.Errorf("the mirror has every blob, but the registry got %q", fromRegistry)
	}
}

func TestAPathAfterV2BelongsToTheScopeOfAToken(t *testing.T) {
	r := newFetchRig(t)
	mirror := testregistry.New(t)
	mirror.Push("project/remote/pause:3.10", testregistry.Multi(t, "pause"))
	mirror.Intercept(testregistry.Before(func(w http.ResponseWriter, call testregistry.Call) bool {
		const scope = "repository:project/remote/pause:pull"
		switch {
		case call.URL.Path == "/token" && strings.Join(call.URL.Query()["scope"], " ") == scope:
			fmt.Fprint(w, `{"token": "good"}`)
			return true
		case call.Header.Get("Authorization") == "Bearer good":
			return false
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token",scope=%q`, call.Host, scope))
		return testregistry.Refuse(w, http.StatusUnauthorized, "UNAUTHORIZED")
	})(mirror.Store))
	r.writeHostsFile("_default", "hosts.toml", fmt.Sprintf("server = \"http://%s/v2/project/remote\"\noverride_path = true\n", mirror.Host))
	if r.fetch(); len(r.reg.Requests("")) > 0 {
		t.Errorf("server replaces the registry, but that got %q", r.reg.Requests(""))
	}
}

func TestAHeaderFromAHostsFileStaysWithItsHost(t *testing.T) {
	const secret = "open-sesame"
	r := newFetchRig(t)
	// The mirror redirects to another registry, which has a token server of its own.
	other := testregistry.New(t)
	other.Intercept(testregistry.Before(func(w http.ResponseWriter, call testregistry.Call) bool {
		if call.Header.Get("X-Api-Key") != "" {
			t.Errorf("%s got the mirror's header", call.URL.Path)
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token"`, call.Host))
		if call.URL.Path == "/token" {
			fmt.Fprint(w, `{"token": "guest"}`)
			return true
		}
		return call.Header.Get("Authorization") == "" && testregistry.Refuse(w, http.StatusUnauthorized, "UNAUTHORIZED")
	})(r.reg.Store))
	mirror := testregistry.New(t)
	mirror.Intercept(func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, "http://"+other.Host+req.URL.Path, http.StatusTemporaryRedirect)
	})
	hosts := fmt.Sprintf("server = \"http://%s\"\nheader = {x-api-key = %q}\n", mirror.Host, secret)
	r.writeHostsFile(r.reg.Host, "hosts.toml", hosts)
	r.fetch()

	mirror.Intercept(func(w http.ResponseWriter, req *http.Request) {
		testregistry.Refuse(w, http.StatusForbidden, "not "+req.Header.Get("X-Api-Key"))
	})
	r.writeHostsFile(r.reg.Host, "hosts.toml", hosts)
	r.wantNoLeak(r.refuse("403", "not ***"), secret)
}

func TestCertificatesFromContainerdsFolder(t *testing.T) {
	const host = "registry.example.com"
	r := newFetchRig(t)
	internet := testregistry.NewInternet(t, tls.VerifyClientCertIfGiven, map[string]http.Handler{host: r.reg})
	r.opts.Spec.Pause.Source = host + "/pause:3.10"
	r.opts.Spec.Registries = []spec.Registry{{Host: host, Proxy: internet.Proxy}}
	certificate, err := os.ReadFile(internet.CertFile)
	r.check(err)
	r.writeHostsFile(host, "ca.crt", string(certificate))
	r.fetch()

	r.writeHostsFile(host, "hosts.toml", `ca = "absent.crt"`)
	_ = r.refuse("containerd's settings in", "absent.crt")
	r.writeHostsFile(host, "hosts.toml", "skip_verify = tru")
	_ = r.refuse("certificate")
	r.writeHostsFile(host, "hosts.toml", "skip_verify = true")
	r.fetch()
	for _, warning := range []string{"cannot parse", "is not verified"} {
		if !strings.Contains(r.log.String(), warning) {
			t.Errorf("the log lacks %q:\n%s", warning, &r.log)
		}
	}
}

func TestLockSaysWhichMirrorResolvedATag(t *testing.T) {
	r := newFetchRig(t)
	mirror := testregistry.New(t)
	mirror.Push("hub/app:1", testregistry.Multi(t, "stale"))
	r.add(r.reg.Push("app:1", testregistry.Multi(t, "current")))
	r.opts.Spec.Registries = []spec.Registry{{Host: r.reg.Host, Mirrors: []string{mirror.Host + "/hub"}}}
	locked, err := Lock(t.Context(), r.opts)
	if r.check(err); locked.Images[0].Mirror != mirror.Host+"/hub" || locked.Pause.Mirror != "" {
		t.Errorf("got %+v and %+v, want a mirror only for the first", locked.Images[0], locked.Pause)
	}
}
