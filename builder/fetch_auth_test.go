package builder

import (
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

func (r *fetchRig) dockerLogin(host, user, password string) {
	r.writeHome("config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte(user+":"+password))))
}

func (r *fetchRig) demandBasic() {
	r.reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); user != "me" || password != "right-secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, fmt.Sprintf(`{"errors":[{"code":"UNAUTHORIZED","message":"not %s"}]}`, password), http.StatusUnauthorized)
			return
		}
		r.reg.Store.ServeHTTP(w, req)
	})
}

func TestDockerConfig(t *testing.T) {
	r := newFetchRig(t)
	r.demandBasic()
	_ = r.refuse("401", "run `docker login "+r.reg.Host)
	r.dockerLogin(r.reg.Host, "me", "wrong-secret")
	r.demandBasic()
	r.wantNoLeak(r.refuse("401", "is current and has access"), "wrong-secret")
	if got := r.reg.Requests(""); len(got) > 3 {
		t.Errorf("a denial took %d requests", len(got))
	}
	r.dockerLogin(r.reg.Host, "me", "right-secret")
	r.fetch()
	r.wantNoLeak(nil, "right-secret")
}

func TestAPrivateImageGetsAWarning(t *testing.T) {
	r := newFetchRig(t)
	r.addLarge()
	r.dockerLogin(r.reg.Host, "me", "right-secret")
	for _, private := range []bool{false, true} {
		if private {
			r.demandBasic()
		}
		if r.fetch(); strings.Contains(r.log.String(), "large:1 takes credentials") != private {
			t.Errorf("private: %v\n%s", private, &r.log)
		}
	}
}

func TestCredentialHelper(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the helper is a shell script")
	}
	r := newFetchRig(t)
	r.demandBasic()
	t.Setenv("PATH", r.home+":"+os.Getenv("PATH"))
	r.writeHome("config.json", `{"credsStore": "test"}`)
	r.writeHome("docker-credential-test", "#!/bin/sh\necho right-secret; exit 1\n")
	r.wantNoLeak(r.refuse("401"), "right-secret")
	if !strings.Contains(r.log.String(), "without Docker's credentials") {
		t.Errorf("no warning in:\n%s", &r.log)
	}
	r.writeHome("docker-credential-test", `#!/bin/sh
mkdir "$HOME/failed-once" 2>/dev/null && exit 1
echo '{"Username": "me", "Secret": "right-secret"}'`)
	r.fetch()
}

func TestBearerTokens(t *testing.T) {
	r := newFetchRig(t)
	r.addLarge()
	var calls, epoch, served atomic.Int64
	tokens := testregistry.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch _, password, _ := req.BasicAuth(); {
		case calls.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case calls.Load() == 2:
			fmt.Fprint(w, `{"refresh_token": "token-alone"}`)
		case password != "right-secret":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			fmt.Fprintf(w, `{"token": "token-%d-%s"}`, epoch.Load(), req.FormValue("scope"))
		}
	}))
	r.reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
		scope := "repository:" + strings.Split(req.URL.Path, "/")[2] + ":pull"
		if req.Header.Get("Authorization") != fmt.Sprintf("Bearer token-%d-%s", epoch.Load(), scope) {
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm=%q,service="test",scope=%q`, tokens.URL, scope))
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if served.Add(1) == 15 { // every token runs out, in the middle of the large layer
			epoch.Add(1)
		}
		r.reg.Store.ServeHTTP(w, req)
	})
	r.dockerLogin(r.reg.Host, "me", "right-secret")
	r.fetch()
	if r.wantNoLeak(nil, "token-", "right-secret"); epoch.Load() != 1 {
		t.Error("no token ran out")
	}
	r.dockerLogin(r.reg.Host, "me", "wrong-secret")
	r.wantNoLeak(r.refuse("401", "docker login"), "wrong-secret")
}

func TestPrivateCAClientCertificateAndProxy(t *testing.T) {
	r := newFetchRig(t)
	const host = "registry.example.com"
	internet := testregistry.NewInternet(t, tls.RequireAndVerifyClientCert, map[string]http.Handler{host: r.reg})
	r.opts.Spec.Pause.Source = host + "/pause:3.10"
	r.opts.Spec.Registries = []spec.Registry{{Host: host, Proxy: strings.Replace(internet.Proxy, "//", "//me:proxy-secret@", 1)}}
	settings := &r.opts.Spec.Registries[0]
	r.wantNoLeak(r.refuse("set ca_file"), "proxy-secret")
	settings.CAFile = internet.CertFile
	_ = r.refuse(host)
	settings.CertFile, settings.KeyFile = internet.CertFile, internet.KeyFile
	r.fetch()
	r.wantNoLeak(nil, "proxy-secret")
	settings.CAFile = internet.KeyFile
	_ = r.refuse("holds no PEM certificate")
}

func TestPlainHTTPIsAnOptIn(t *testing.T) {
	r := newFetchRig(t)
	const host = "registry.example.com"
	internet := testregistry.NewInternet(t, tls.NoClientCert, map[string]http.Handler{host: r.reg})
	r.reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
		if req.TLS != nil {
			http.Redirect(w, req, "http://"+host+req.URL.Path, http.StatusFound)
			return
		}
		r.reg.Store.ServeHTTP(w, req)
	})
	r.opts.Spec.Pause.Source = host + "/pause:3.10"
	r.opts.Spec.Registries = []spec.Registry{{Host: host, Proxy: internet.Proxy, CAFile: internet.CertFile}}
	_ = r.refuse("not HTTPS", "plain_http")
	r.opts.Spec.Registries = []spec.Registry{{Host: host, Proxy: internet.Proxy, PlainHTTP: true}}
	r.fetch()
}

func TestDockerHubNames(t *testing.T) {
	r := newFetchRig(t)
	r.reg.Push("library/busybox:latest", testregistry.Multi(t, "busybox"))
	internet := testregistry.NewInternet(t, tls.NoClientCert, map[string]http.Handler{"registry-1.docker.io": r.reg})
	r.demandBasic()
	r.dockerLogin("https://index.docker.io/v1/", "me", "right-secret")
	r.opts.Spec.Pause.Source = "busybox"
	r.opts.Spec.Registries = []spec.Registry{{Host: "docker.io", Proxy: internet.Proxy, CAFile: internet.CertFile}}
	if names := r.fetch().Images[0].Names; names[0] != "docker.io/library/busybox:latest" {
		t.Errorf("got %v", names)
	}
}

func TestAProxyThatWantsAPasswordIsAskedOnce(t *testing.T) {
	for _, plain := range []bool{false, true} {
		r := newFetchRig(t)
		proxy := testregistry.New(t)
		proxy.Intercept(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProxyAuthRequired) })
		r.opts.Spec.Pause.Source = "registry.example.com/pause:3.10"
		r.opts.Spec.Registries = []spec.Registry{{Host: "registry.example.com", Proxy: "http://me:proxy-secret@" + proxy.Host, PlainHTTP: plain}}
		err := r.refuse("407", "proxy's URL")
		r.wantNoLeak(err, "proxy-secret")
		if !errors.Is(err, ErrUnauthorized) || strings.Contains(err.Error(), "tries") {
			t.Errorf("got %v", err)
		}
	}
}
