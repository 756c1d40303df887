package registry

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/version"
)

const (
	dockerHub    = "docker.io"
	dockerHubAPI = "registry-1.docker.io"
)

// host holds the connections and the credentials for one registry or mirror.
// Its transport also carries the requests to its token server, and to the storage that it redirects to.
type host struct {
	// name is the host as in an image's name, and address is the host that serves the API. They differ for Docker Hub.
	name, address string
	transport     *http.Transport
	client        *Client
	userAgent     string
	// extraHeader comes from hosts.toml. It is sent to the host and to its token server, never to storage.
	extraHeader http.Header
	isECR       bool
	logins      []login
	// allowsHTTP is set if the user has allowed plain HTTP for this host.
	allowsHTTP bool

	// plain is set while requests use HTTP. sawTLS is set once HTTPS has worked, and rules out a fallback to HTTP.
	plain, sawTLS atomic.Bool
	// loggedIn is set once credentials have been used.
	loggedIn atomic.Bool
	// challenge is the latest challenge, so that the first request for another repository can log in at once.
	challenge atomic.Pointer[challenge]
	// failing is set if the latest request ended in a temporary failure.
	failing atomic.Bool
}

func (c *Client) newHost(s server) (*host, error) {
	settings := c.settings(s.Host)
	h := &host{name: s.Host, address: s.Host, client: c, allowsHTTP: settings.PlainHTTP || s.PlainHTTP, userAgent: "prebake/" + version.String()}
	if s.Host == dockerHub {
		h.address = dockerHubAPI
	}
	h.plain.Store(h.allowsHTTP)
	h.logins, h.isECR = c.logins(s.Host, settings)
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	if s.node != nil {
		h.extraHeader = s.node.header
		h.allowsHTTP = h.allowsHTTP || s.node.fallsBackToHTTP
		tlsConfig.RootCAs, tlsConfig.Certificates, tlsConfig.InsecureSkipVerify = s.node.tls.RootCAs, s.node.tls.Certificates, s.node.tls.InsecureSkipVerify
		if tlsConfig.InsecureSkipVerify && !h.allowsHTTP && !isLoopback(h.url("").Hostname()) {
			c.opts.Logger.Warn(fmt.Sprintf("the certificate of %s is not verified, because containerd's hosts.toml sets skip_verify", s.Host))
		}
	}
	if err := addCertificates(tlsConfig, settings); err != nil {
		return nil, err
	}
	// HTTP/2 stays off. It would put all ranges on one connection, and S3 limits the speed of each connection.
	h.transport = &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		OnProxyConnectResponse: checkTunnel,
		DialContext:            (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:        tlsConfig,
		TLSHandshakeTimeout:    10 * time.Second,
		MaxIdleConnsPerHost:    c.opts.Connections,
		IdleConnTimeout:        time.Minute,
		DisableCompression:     true,
		WriteBufferSize:        64 << 10,
	}
	if settings.Proxy != "" {
		proxy, err := url.Parse(settings.Proxy)
		if err != nil {
			return nil, errors.New("its proxy is not a URL")
		}
		h.transport.Proxy = http.ProxyURL(proxy)
	}
	return h, nil
}

// checkTunnel classifies a proxy's refusal to connect. A demand for a password is not worth a retry.
func checkTunnel(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusProxyAuthRequired:
		return proxyRefusal()
	}
	return fmt.Errorf("%w: it answered %d %s", errNoTunnel, resp.StatusCode, http.StatusText(resp.StatusCode))
}

// addCertificates adds the spec's CA and client certificate to config.
func addCertificates(config *tls.Config, settings spec.Registry) error {
	if settings.CAFile != "" {
		pem, err := os.ReadFile(settings.CAFile)
		if err != nil {
			return fmt.Errorf("reading ca_file: %w", err)
		}
		if config.RootCAs == nil {
			if config.RootCAs, err = x509.SystemCertPool(); err != nil {
				config.RootCAs = x509.NewCertPool()
			}
		}
		if !config.RootCAs.AppendCertsFromPEM(bytes.TrimPrefix(pem, []byte("\ufeff"))) {
			return fmt.Errorf("ca_file %q holds no PEM certificate", settings.CAFile)
		}
	}
	if settings.CertFile != "" {
		cert, err := tls.LoadX509KeyPair(settings.CertFile, settings.KeyFile)
		if err != nil {
			return fmt.Errorf("reading cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return nil
}

// addMissingHeaders adds the headers in extra that header does not already have.
func addMissingHeaders(header, extra http.Header) {
	for name, values := range extra {
		if header.Get(name) == "" {
			header[http.CanonicalHeaderKey(name)] = values
		}
	}
}

func isLoopback(hostname string) bool {
	if hostname == "localhost" {
		return true
	}
	ip, err := netip.ParseAddr(hostname)
	return err == nil && ip.IsLoopback()
}

// url returns the URL of an API path.
func (h *host) url(path string) *url.URL {
	u := &url.URL{Scheme: "https", Host: h.address, Path: path}
	if h.plain.Load() {
		u.Scheme = "http"
	}
	return u
}

// owns reports whether u is on the registry itself. The registry's credentials are sent to no other URL.
func (h *host) owns(u *url.URL) bool {
	standard := map[string]string{"https": ":443", "http": ":80"}[u.Scheme]
	return strings.EqualFold(strings.TrimSuffix(u.Host, standard), strings.TrimSuffix(h.address, standard))
}

// permits refuses a URL that a registry must not redirect to: a link-local address, or plain HTTP that the user has not allowed.
func (h *host) permits(u *url.URL) error {
	ip, err := netip.ParseAddr(u.Hostname())
	if err == nil && ip.IsLinkLocalUnicast() && !h.owns(u) {
		return fmt.Errorf("%s points to the link-local address %s, which is not followed", h.name, u.Host)
	}
	mayBePlain := h.allowsHTTP || h.sharesLoopback(u)
	switch {
	case u.Scheme == "https":
		return nil
	case u.Scheme == "http" && mayBePlain:
		return nil
	}
	return fmt.Errorf("%s points to %s://%s, which is not HTTPS: set plain_http for the registry to allow it", h.name, u.Scheme, u.Host)
}

// sharesLoopback reports whether both the registry and u are on this machine.
func (h *host) sharesLoopback(u *url.URL) bool {
	return isLoopback(u.Hostname()) && isLoopback(h.url("").Hostname())
}

// RoundTrip waits for the pacer, sends one request, and cancels the request if it stalls.
// Its errors are marked as temporary or not, and contain no URL. A 429 is returned as an error.
func (h *host) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := h.permits(req.URL); err != nil {
		return nil, err
	}
	pacer := h.client.pacer(req.URL.Host)
	pace, err := pacer.wait(req.Context())
	if err != nil {
		return nil, err
	}
	resp, err := h.sendWatched(req)
	switch {
	case err != nil:
		return nil, err
	case resp.StatusCode == http.StatusTooManyRequests:
		return nil, h.throttled(resp, pacer, pace)
	case resp.StatusCode < 400:
		pacer.served()
	}
	return resp, nil
}

// throttled returns the error for a 429. A spent quota is permanent. For any other limit, later requests slow down.
func (h *host) throttled(resp *http.Response, pacer *pacer, pace int) error {
	const remedy = "log in for a higher limit, set a mirror, or keep the lock and the cache between builds"
	status := readStatus(resp)
	status.remedy = remedy
	if isQuotaSpent(status, resp.Header) {
		status.remedy = "the quota is spent, so waiting a little will not help: " + remedy
		return status
	}
	if after := retry.After(resp.Header); after <= retry.MaxWait {
		pacer.refused(pace, after, status)
	}
	return retry.Status(resp, status)
}
