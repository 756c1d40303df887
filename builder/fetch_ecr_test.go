package builder

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

const (
	ecrHost  = "602401143452.dkr.ecr.eu-west-3.amazonaws.com"
	ecrStore = "prod-eu-west-3-starport-layer-bucket.s3.eu-west-3.amazonaws.com"
)

// ecrRig mocks AWS's token API and STS, a registry that demands the token, and the storage that it redirects to.
type ecrRig struct {
	*fetchRig
	// epoch is part of the only token that the registry takes.
	epoch atomic.Int64
	// api may answer a call to AWS in place of the mock, and before may do so for the registry.
	api, before func(http.ResponseWriter, *http.Request) bool

	mu sync.Mutex
	// calls are "KEY REGION SERVICE", as each call was signed.
	calls []string
}

var signedBy = regexp.MustCompile(`Credential=(\w+)/\d+/([\w-]+)/([\w-]+)/`)

func newECRRig(t *testing.T, host string) *ecrRig {
	r := &ecrRig{fetchRig: newFetchRig(t)}
	t.Setenv("AWS_ENDPOINT_URL", testregistry.Serve(t, http.HandlerFunc(r.serveAPI)).URL)
	t.Setenv("AWS_REGION", "us-east-2") // not the image's
	r.reg.Intercept(r.serveRegistry)
	internet := testregistry.NewInternet(t, tls.NoClientCert, map[string]http.Handler{host: r.reg, ecrStore: http.HandlerFunc(r.serveStorage)})
	r.opts.Spec.Pause.Source = host + "/pause:3.10"
	r.opts.Spec.Registries = []spec.Registry{{Host: host, Proxy: internet.Proxy, CAFile: internet.CertFile}}
	return r
}

func (r *ecrRig) useEnvironmentKeys() {
	r.Setenv("AWS_ACCESS_KEY_ID", "ENV")
	r.Setenv("AWS_SECRET_ACCESS_KEY", "hidden-key")
}

func (r *ecrRig) password() string { return fmt.Sprintf("hidden-token-%d", r.epoch.Load()) }

func (r *ecrRig) serveAPI(w http.ResponseWriter, req *http.Request) {
	signed := signedBy.FindStringSubmatch(req.Header.Get("Authorization"))
	r.mu.Lock()
	r.calls = append(r.calls, strings.Join(signed[1:], " "))
	r.mu.Unlock()
	if r.api != nil && r.api(w, req) {
		return
	}
	token := fmt.Sprintf(`{"authorizationToken": %q, "expiresAt": %d}`,
		base64.StdEncoding.EncodeToString([]byte("AWS:"+r.password())), time.Now().Add(12*time.Hour).Unix())
	switch signed[3] {
	case "sts":
		fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE_%s</AccessKeyId><SecretAccessKey>hidden-key</SecretAccessKey>
			<SessionToken>hidden-session</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`,
			req.FormValue("ExternalId"))
	case "ecr":
		fmt.Fprintf(w, `{"authorizationData": [%s]}`, token)
	default:
		fmt.Fprintf(w, `{"authorizationData": %s}`, token)
	}
}

func (r *ecrRig) serveRegistry(w http.ResponseWriter, req *http.Request) {
	switch user, password, _ := req.BasicAuth(); {
	case r.before != nil && r.before(w, req):
	case user == "":
		w.Header().Set("WWW-Authenticate", `Basic realm="https://`+req.Host+`/",service="ecr.amazonaws.com"`)
		w.WriteHeader(http.StatusUnauthorized)
	case user != "AWS" || password != r.password():
		http.Error(w, `{"errors":[{"code":"DENIED","message":"Your authorization token has expired. Reauthenticate and try again."}]}`, http.StatusForbidden)
	case strings.Contains(req.URL.Path, "/blobs/"):
		http.Redirect(w, req, "https://"+ecrStore+req.URL.Path+"?X-Amz-Signature=hidden-signature", http.StatusTemporaryRedirect)
	default:
		r.reg.Store.ServeHTTP(w, req)
	}
}

func (r *ecrRig) serveStorage(w http.ResponseWriter, req *http.Request) {
	if req.Header.Get("Authorization") != "" || req.FormValue("X-Amz-Signature") == "" {
		r.Errorf("storage got %s with %v", req.URL, req.Header)
	}
	r.reg.Store.ServeHTTP(w, req)
}

func (r *ecrRig) wantCalls(want ...string) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.calls, want) {
		r.Errorf("AWS got %q, want %q", r.calls, want)
	}
	r.calls = nil
}

func awsError(w http.ResponseWriter, status int, code string) bool {
	http.Error(w, fmt.Sprintf(`{"__type": %q, "message": "no\nx-amz-security-token:hidden-session"}`, code), status)
	return true
}

func TestECRWithInstanceMetadataThatFailsTwice(t *testing.T) {
	r := newECRRig(t, ecrHost)
	var lookUps atomic.Int64
	metadata := testregistry.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.Method == http.MethodPut:
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
			fmt.Fprint(w, "session")
		case strings.HasSuffix(req.URL.Path, "/node"):
			fmt.Fprint(w, `{"Code": "Success", "AccessKeyId": "IMDS", "SecretAccessKey": "hidden-key", "Token": "hidden-session", "Expiration": "2999-01-01T00:00:00Z"}`)
		case lookUps.Add(1) <= 2:
			http.NotFound(w, req) // as while a new instance's role is not there yet; the SDK does not retry it
		default:
			fmt.Fprint(w, "node")
		}
	}))
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.URL)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "false")
	r.reg.Push("other:1", testregistry.Multi(t, "other"))
	r.add(ecrHost + "/other:1")
	r.fetch()
	r.wantCalls("IMDS eu-west-3 ecr")
	if r.wantNoLeak(nil, "hidden"); lookUps.Load() != 3 {
		t.Errorf("%d look-ups", lookUps.Load())
	}
}

func TestECRWithoutCredentials(t *testing.T) {
	r := newECRRig(t, ecrHost)
	r.wantKind(r.refuse("after 5 tries", "no AWS credentials", "AWS_PROFILE"), failure.Unauthorized)
	t.Setenv("AWS_PROFILE", "typo")
	_ = r.refuse(`no AWS profile "typo"`)
	r.writeHome("aws-config", "[profile typo]\ncredential_process = echo hidden-key\n")
	r.wantNoLeak(r.refuse("credential_process failed"), "hidden")
}

func TestECRTokenCall(t *testing.T) {
	r := newECRRig(t, ecrHost)
	r.useEnvironmentKeys()
	const call = "ENV eu-west-3 ecr"
	var count atomic.Int64
	r.api = func(w http.ResponseWriter, _ *http.Request) bool {
		n := count.Add(1)
		return n == 1 && awsError(w, 400, "ThrottlingException") || n == 2 && awsError(w, 500, "ServerException")
	}
	r.fetch()
	r.wantCalls(call, call, call)
	for code, remedy := range map[string]string{"AccessDeniedException": "allow ecr:GetAuthorizationToken", "InvalidSignatureException": "the clock"} {
		r.api = func(w http.ResponseWriter, _ *http.Request) bool { return awsError(w, 400, code) }
		r.wantNoLeak(r.refuse(code, remedy), "hidden")
		r.wantCalls(call)
	}
}

func TestECRDenialFailsAtOnce(t *testing.T) {
	r := newECRRig(t, ecrHost)
	r.useEnvironmentKeys()
	r.before = func(w http.ResponseWriter, _ *http.Request) bool {
		http.Error(w, `{"errors":[{"code":"DENIED","message":"User is not authorized"}]}`, http.StatusForbidden)
		return true
	}
	_ = r.refuse("User is not authorized", "ecr:BatchGetImage")
	if got := r.reg.Requests(""); len(got) != 1 {
		t.Errorf("got %v", got)
	}
}

func TestECRTokenThatRunsOutDuringAFetch(t *testing.T) {
	r := newECRRig(t, ecrHost)
	r.useEnvironmentKeys()
	r.before = func(_ http.ResponseWriter, req *http.Request) bool {
		if strings.Contains(req.URL.Path, testregistry.Digest(t, testregistry.Layer("pauselinux/amd64", 1000))) {
			r.epoch.Store(1)
		}
		return false
	}
	r.fetch()
	r.wantCalls("ENV eu-west-3 ecr", "ENV eu-west-3 ecr")
}

func TestECRIdentities(t *testing.T) {
	r := newECRRig(t, ecrHost)
	r.useEnvironmentKeys()
	r.writeHome("aws-credentials", "[team]\naws_access_key_id = TEAM\naws_secret_access_key = hidden-key\n")
	r.dockerLogin(ecrHost, "AWS", r.password())
	r.fetch()
	r.wantCalls()

	r.dockerLogin(ecrHost, "AWS", "from yesterday")
	r.fetch()
	r.wantCalls("ENV eu-west-3 ecr")

	r.opts.AWS = AWSCredentials{Profile: "team"}
	r.fetch()
	r.wantCalls("TEAM eu-west-3 ecr")

	r.opts.AWS = AWSCredentials{AccessKeyID: "CODE", SecretAccessKey: "hidden-key", SessionToken: "hidden-session"}
	r.fetch()
	r.wantCalls("CODE eu-west-3 ecr")

	settings := &r.opts.Spec.Registries[0]
	settings.AWSProfile, settings.AWSRoleARN, settings.AWSExternalID = "team", "arn:aws:iam::111122223333:role/pull", "x1"
	r.fetch()
	r.wantCalls("TEAM eu-west-3 sts", "ROLE_x1 eu-west-3 ecr")
	r.wantNoLeak(nil, "hidden")

	r.api = func(w http.ResponseWriter, _ *http.Request) bool {
		http.Error(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>no</Message></Error></ErrorResponse>", http.StatusForbidden)
		return true
	}
	r.wantKind(r.refuse("sts:AssumeRole"), failure.Unauthorized)
	r.wantCalls("TEAM eu-west-3 sts")
}

func TestALookAlikeHostGetsNoToken(t *testing.T) {
	r := newECRRig(t, ecrHost+".example.com")
	r.useEnvironmentKeys()
	_ = r.refuse("401")
	r.wantCalls()
}

func TestECRPublic(t *testing.T) {
	for name, c := range map[string]struct {
		keys bool
		api  func(http.ResponseWriter, *http.Request) bool
		want string
	}{
		"with a token":   {true, nil, "AWS"},
		"no credentials": {false, nil, "anonymous"},
		"denied":         {true, func(w http.ResponseWriter, _ *http.Request) bool { return awsError(w, 400, "AccessDeniedException") }, "anonymous"},
		"failing":        {true, func(w http.ResponseWriter, _ *http.Request) bool { return awsError(w, 500, "ServerException") }, "anonymous"},
		"an API that hangs": {true, func(_ http.ResponseWriter, req *http.Request) bool {
			_, _ = io.Copy(io.Discard, req.Body)
			awaitClient(req)
			return true
		}, "anonymous"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newECRRig(t, "public.ecr.aws")
			r.reg.Push("eks-distro/kubernetes/pause:3.10", testregistry.Multi(t, "pause"))
			r.opts.Spec.Pause.Source, r.api = "", c.api
			r.dockerLogin("public.ecr.aws", "AWS", "from yesterday")
			var calls []string
			if c.keys {
				r.useEnvironmentKeys()
				calls = []string{"ENV us-east-1 ecr-public"}
			}
			r.reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
				switch user, password, _ := req.BasicAuth(); {
				case req.URL.Path == "/token/" && user == "":
					fmt.Fprint(w, `{"token": "anonymous"}`)
				case req.URL.Path == "/token/" && password == r.password():
					fmt.Fprint(w, `{"token": "AWS"}`)
				case req.URL.Path == "/token/":
					fmt.Fprint(w, `{"token": "stale"}`)
				case req.Header.Get("Authorization") == "Bearer stale":
					http.Error(w, `{"errors":[{"code":"DENIED","message":"Your Authorization Token is invalid."}]}`, http.StatusBadRequest)
				case req.Header.Get("Authorization") == "Bearer "+c.want:
					r.reg.Store.ServeHTTP(w, req)
				default:
					w.Header().Set("WWW-Authenticate", `Bearer realm="https://public.ecr.aws/token/",service="public.ecr.aws",scope="aws"`)
					w.WriteHeader(http.StatusUnauthorized)
				}
			})
			r.fetch()
			r.wantCalls(calls...)
			if got := r.reg.Requests("/manifests/3.10"); len(got) != 4 {
				t.Errorf("want a challenge, the stale login and its renewal, and then the right token: %v", got)
			}
		})
	}
}
