package registry

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/version"
)

// host is one registry. Its transport also serves the token server and the storage that it redirects to.
type host struct {
	// name is as in an image's name, and address is where its API is.
	name, address string
	transport     *http.Transport
	stall         time.Duration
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

func (c *Client) newHost(name string) (*host, error) {
	settings := c.settings(name)
	h := &host{name: name, address: name, stall: c.opts.Stall, allowsHTTP: settings.PlainHTTP, userAgent: "prebake/" + version.String()}
	if name == "docker.io" {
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
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: c.opts.Connections,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
		WriteBufferSize:     64 << 10,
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

func newTLSConfig(settings spec.Registry) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	if settings.CAFile != "" {
		pem, err := os.ReadFile(settings.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading ca_file: %w", err)
		}
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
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
	ip, err := netip.ParseAddr(hostname)
	return err == nil && ip.IsLoopback() || hostname == "localhost"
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
	switch {
	case err == nil && ip.IsLinkLocalUnicast() && !h.owns(u):
		return fmt.Errorf("%s points to the link-local address %s, which is not followed", h.name, u.Host)
	case u.Scheme == "https", u.Scheme == "http" && (h.allowsHTTP || isLoopback(u.Hostname()) && isLoopback(h.url("").Hostname())):
		return nil
	}
	return fmt.Errorf("%s points to %s://%s, which is not HTTPS: set plain_http for the registry to allow it", h.name, u.Scheme, u.Host)
}

// RoundTrip sends one request, and gives it up when it stalls. Its errors are classified, and hold no URL.
func (h *host) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := h.permits(req.URL); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	dog := &watchdog{ctx: ctx, cancel: cancel, host: h, peer: req.URL.Host}
	dog.timer = time.AfterFunc(h.stall, func() { cancel(errStalled) })
	req = req.Clone(ctx)
	req.Header.Set("User-Agent", h.userAgent)
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = &watchedUpload{ReadCloser: req.Body, dog: dog, size: req.ContentLength}
	}
	resp, err := h.transport.RoundTrip(req)
	if err != nil {
		defer dog.stop()
		return nil, dog.explain(err)
	}
	dog.timer.Reset(h.stall)
	resp.Body = &watchedBody{ReadCloser: resp.Body, dog: dog}
	return resp, nil
}

// watchdog ends a request that moves less than stallBytes in the host's stall time.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	host   *host
	peer   string
	moved  atomic.Int64
}

const stallBytes = 4 << 10

func (d *watchdog) feed(n int) {
	if d.moved.Add(int64(n)) >= stallBytes {
		d.moved.Store(0)
		d.timer.Reset(d.host.stall)
	}
}

func (d *watchdog) stop() {
	d.timer.Stop()
	d.cancel(nil)
}

func (d *watchdog) explain(err error) error {
	if errors.Is(context.Cause(d.ctx), errStalled) {
		err = fmt.Errorf("%w for %s", errStalled, d.host.stall)
	}
	return networkError(d.peer, err)
}

type watchedBody struct {
	io.ReadCloser
	dog *watchdog
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.dog.feed(n)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.dog.explain(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.dog.stop()
	return b.ReadCloser.Close()
}

type watchedUpload struct {
	io.ReadCloser
	dog        *watchdog
	size, sent int64
}

func (b *watchedUpload) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.dog.feed(n)
	if b.sent += int64(n); b.sent == b.size {
		// A registry hashes and moves a large blob before it answers. Allow for 10 MB/s.
		b.dog.timer.Reset(b.dog.host.stall + time.Duration(b.size/10e6)*time.Second)
	}
	return n, err
}
