//go:build linux

package packer_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/xml"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

const (
	region  = "us-west-2"
	ecrHost = "602401143452.dkr.ecr." + region + ".amazonaws.com"
	// motoAccount is whom moto takes every key for that it did not issue.
	motoAccount = "123456789012"
)

// moto is a mock of AWS's APIs that others wrote. It has no network, and listens on a Unix socket.
type moto struct{ http.Handler }

func startMoto(t *testing.T) moto {
	t.Helper()
	testnode.RequireRoot(t)
	dir := t.TempDir()
	socket := filepath.Join(dir, "socket")
	server := exec.Command(filepath.Join(testnode.ToolDir(t, "moto"), "moto_server"), "--host", "unix://"+socket)
	server.Env = []string{"HOME=" + dir, "AWS_EC2_METADATA_DISABLED=true", "MOTO_AMIS_PATH=" + checkoutFiles(t, "test/packer/testdata/amis.json")[0]}
	server.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	var log bytes.Buffer
	server.Stderr = &log
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
		if t.Failed() {
			t.Logf("the end of moto's log:\n%s", log.Bytes()[max(0, log.Len()-3000):])
		}
	})

	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		conn, err := dial(t.Context(), "", "")
		if err == nil {
			conn.Close()
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("moto did not start: %v", err)
		}
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "localhost"})
	proxy.Transport = &http.Transport{DialContext: dial, DisableKeepAlives: true}
	return moto{proxy}
}

// askEC2 calls EC2, and decodes the answer.
func askEC2[T any](t *testing.T, m moto, query string) T {
	t.Helper()
	req := httptest.NewRequest(http.MethodPost, "http://localhost/", strings.NewReader("Version=2016-11-15&"+query))
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=TEST/20260101/"+region+"/ec2/aws4_request, SignedHeaders=host, Signature=0")
	w := httptest.NewRecorder()
	m.ServeHTTP(w, req)
	var answer T
	if err := xml.Unmarshal(w.Body.Bytes(), &answer); err != nil || w.Code != http.StatusOK {
		t.Fatalf("%s: status %d, %v:\n%s", query, w.Code, err, w.Body)
	}
	return answer
}

// awsCall is a signed request that reached moto.
type awsCall struct {
	service, keyID, sessionToken, body string
}

// cloud is what a rig can reach of AWS and of the public registries, all on the node's own loopback.
type cloud struct {
	// endpoint is moto's.
	endpoint string
	// env makes AWS's SDK call moto, and sends each HTTPS host to the rig's registry or to nowhere.
	env map[string]string

	mu    sync.Mutex
	calls []awsCall
}

var signature = regexp.MustCompile(`Credential=([^/]+)/\d+/[^/]+/([^/]+)/`)

// connect gives Packer, and the node, moto and the rig's registry under real names.
// ECR takes only the token that moto gives to the account.
func (r *rig) connect(m moto, account string) *cloud {
	c := new(cloud)
	front := &httptest.Server{Listener: r.Listen(), Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		c.record(req)
		m.ServeHTTP(w, req)
	})}}
	front.Start()
	r.t.Cleanup(front.Close)

	internet := testregistry.NewInternet(r.t, tls.NoClientCert, map[string]http.Handler{
		"public.ecr.aws":  r.registry,
		"registry.k8s.io": r.registry,
		ecrHost:           r.behindPassword("AWS", account+"-auth-token"),
	})
	proxy := r.Listen()
	go relay(proxy, strings.TrimPrefix(internet.Proxy, "http://"))
	r.WriteFile(internet.CertFile, read(r.t, internet.CertFile))

	c.endpoint = front.URL
	c.env = map[string]string{
		"AWS_ENDPOINT_URL":          front.URL,
		"AWS_EC2_METADATA_DISABLED": "true",
		"HTTPS_PROXY":               "http://" + proxy.Addr().String(),
		"SSL_CERT_FILE":             internet.CertFile,
	}
	for name, value := range c.env {
		r.packer.Env = append(r.packer.Env, name+"="+value)
	}
	return c
}

func (c *cloud) record(req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	if m := signature.FindStringSubmatch(req.Header.Get("Authorization")); m != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.calls = append(c.calls, awsCall{service: m[2], keyID: m[1], sessionToken: req.Header.Get("X-Amz-Security-Token"), body: string(body)})
	}
}

// takeCalls returns the calls to a service since the last time.
func (c *cloud) takeCalls(service string) []awsCall {
	c.mu.Lock()
	defer c.mu.Unlock()
	var taken, left []awsCall
	for _, call := range c.calls {
		if call.service == service {
			taken = append(taken, call)
		} else {
			left = append(left, call)
		}
	}
	c.calls = left
	return taken
}

// relay passes each connection on to a server of this test, which is outside the node's network namespace.
func relay(l net.Listener, address string) {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			server, err := net.Dial("tcp", address)
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(server, client)
				server.Close()
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}

// publicParameters stand in for SSM's, and name the AMIs of testdata/amis.json.
const publicParameters = `{
	"/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id" = "ami-00000001"
	"/aws/service/eks/optimized-ami/1.32/amazon-linux-2/recommended/image_id"                    = "ami-00000002"
	"/aws/service/canonical/ubuntu/eks/24.04/1.34/stable/current/amd64/hvm/ebs-gp3/ami-id"       = "ami-00000003"
	"/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id"         = "ami-00000004"
}`

// The amazon plugin in Packer 1.9 lacks this data source, so a table takes its place.
var parameterStore = regexp.MustCompile(`(?s)data "amazon-parameterstore" "source" \{\n  region = var.region\n  name   = ([^\n]*)\n\}`)

// copyTemplate puts a folder of templates/ where Packer runs, without the plugin that Packer 1.9 has built in.
func (r *rig) copyTemplate(file string) string {
	r.t.Helper()
	if err := os.CopyFS(r.packer.Dir, os.DirFS(filepath.Dir(file))); err != nil {
		r.t.Fatal(err)
	}
	text := amazonRequirement.ReplaceAllString(read(r.t, file), "")
	text = parameterStore.ReplaceAllString(text, "locals {\nsource = lookup("+publicParameters+`, $1, "ami-absent")`+"\n}")
	text = strings.ReplaceAll(text, "data.amazon-parameterstore.source.value", "local.source")
	r.packer.Write(filepath.Base(file), text)
	r.packer.Program = testnode.Tool(r.t, "packer-1.9")
	return text
}
