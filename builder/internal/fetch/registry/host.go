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

const dockerHub = "docker.io"

// host is one registry. Its transport also serves the token server and the storage that it redirects to.
type host struct {
	// name is as in an image's name, and address is where its API is.
	name, address string
	transport     *http.Transport
	client        *Client
	userAgent     string
	isECR         bool
	logins        []login
	// allowsHTTP is whether the user opted in.
	allowsHTTP bool

	// plain is whether to use HTTP, and sawTLS whether HTTPS has worked. Only loopback has to find out.
	plain, sawTLS atomic.Bool
	// loggedIn is whether credentials have been used.
	loggedIn atomic.Bool
	// challenge is the latest one seen, so that the next repository need not be refused first.
	challenge atomic.Pointer[challenge]
	ailing    atomic.Bool
}

func (c *Client) newHost(name string, plainHTTP bool) (*host, error) {
	settings := c.settings(name)
	settings.PlainHTTP = settings.PlainHTTP || plainHTTP
	h := &host{name: name, address: name, client: c, allowsHTTP: settings.PlainHTTP, userAgent: "prebake/" + version.String()}
	if name == dockerHub {
		h.address = "registry-1.docker.io"
	}
	h.plain.Store(settings.PlainHTTP)
	h.logins, h.isECR = c.logins(name, settings)
	tlsConfig, err := newTLSConfig(settings)
	if err != nil {
		return nil, err
	}
	// No HTTP/2: it would put all ranges on one connection, and storage limits each connection.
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

// checkTunnel keeps a proxy's demand for a password from being taken for a failure that may pass.
func checkTunnel(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode == http.StatusProxyAuthRequired {
		return proxyRefusal()
	}
	return nil
}

func newTLSConfig(settings spec.Registry) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	if settings.CAFile != "" {
		pem, err := os.ReadFile(settings.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading ca_file: %w", err)
		}
		config.RootCAs, err = x509.SystemCertPool()
		if err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		if !config.RootCAs.AppendCertsFromPEM(bytes.TrimPrefix(pem, []byte("\ufeff"))) {
			return nil, fmt.Errorf("ca_file %q holds no PEM certificate", settings.CAFile)
		}
	}
	if settings.CertFile != "" {
		cert, err := tls.LoadX509KeyPair(settings.CertFile, settings.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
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

// owns reports whether u is the registry itself. Nothing else is sent its credentials.
func (h *host) owns(u *url.URL) bool {
	standard := map[string]string{"https": ":443", "http": ":80"}[u.Scheme]
	return strings.EqualFold(strings.TrimSuffix(u.Host, standard), strings.TrimSuffix(h.address, standard))
}

// permits refuses a place that a registry must not send its client to.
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

// RoundTrip sends one request in its turn, and gives it up when it stalls. Its errors are classified, and hold no URL.
// A 429 comes back as an error.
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

// throttled stops at a spent quota, and slows down for a limit that will pass.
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
