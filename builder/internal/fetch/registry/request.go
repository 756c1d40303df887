package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

const maxRedirects = 10

// endpoint is one repository on one server.
type endpoint struct {
	host   *host
	server server
	// path is the repository's path on this server, and actions are the rights that its token must have.
	path, actions string

	// servedManifest is set once a request for a manifest has succeeded, which shows that the repository is readable.
	servedManifest atomic.Bool

	mu    sync.Mutex
	grant grant

	tagsMu sync.Mutex
	// requestedTags holds the result of [endpoint.requestTagOnce] for each tag.
	requestedTags map[string]error
}

// request describes an HTTP request, so that it can be sent more than once.
type request struct {
	method string
	// path follows "/v2/REPOSITORY/". If url is set, path and query are not used.
	path   string
	url    *url.URL
	query  url.Values
	header http.Header
	body   func() (io.ReadCloser, error)
	size   int64
	// redirectMustKeep, if set, stops a redirect to a URL that does not contain this text. The 3xx is then the answer.
	redirectMustKeep string
}

// withBody returns r with data as its body.
func (r request) withBody(data []byte) request {
	r.size = int64(len(data))
	r.body = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return r
}

// do sends r, logs in as needed and follows redirects. Any status that is not in wanted is an error.
func (e *endpoint) do(ctx context.Context, r request, wanted ...int) (*http.Response, error) {
	g, err := e.authorize(ctx, grant{}, 0, "")
	if err != nil {
		return nil, err
	}
	renewed := false
	// A refusal proves nothing if another request has renewed the grant meanwhile, so there may be several rounds.
	for round := 0; ; round++ {
		resp, err := e.follow(ctx, r, g.header)
		if err != nil {
			return nil, err
		}
		if slices.Contains(wanted, resp.StatusCode) {
			return resp, nil
		}
		status := readStatus(resp)
		wantsLogin := status.badToken() || status.code == http.StatusForbidden
		if !wantsLogin || !e.host.owns(resp.Request.URL) {
			return nil, retry.Status(resp, status)
		}
		scope := e.host.noteChallenge(resp.Header)
		next := g.login
		used := e.host.logins[g.login]
		status.remedy = used.remedy
		mayHaveExpired := status.badToken() || r.method == http.MethodHead || strings.Contains(status.message, "expired")
		switch {
		case round > 2*len(e.host.logins)+2:
			return nil, status
		case g.serial == 0, e.superseded(g):
		case mayHaveExpired && !renewed:
			renewed = true
		case used.fallsBack && g.login+1 < len(e.host.logins):
			next++
			renewed = false
		default:
			return nil, status
		}
		g, err = e.authorize(ctx, g, next, scope)
		if err != nil {
			return nil, err
		}
	}
}

// noteChallenge records the login method that a refusal asks for, and returns the scope that the refusal names.
func (h *host) noteChallenge(header http.Header) (scope string) {
	c := parseChallenge(header)
	if c == nil || c.realm == "" {
		// A token server is never forgotten. ACR asks for Basic after it rejects a token, but does not accept Basic:
		// https://github.com/Azure/acr/issues/466
		h.challenge.CompareAndSwap(nil, &challenge{})
		return ""
	}
	h.challenge.Store(c)
	return c.scope
}

func (e *endpoint) superseded(g grant) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.grant.serial != g.serial
}

// firstURL returns the URL of r before any redirect. Like containerd, it names the image's registry in "?ns=" for a mirror,
// so that one mirror can serve several registries: https://github.com/containerd/containerd/blob/main/docs/hosts.md
func (e *endpoint) firstURL(r request) *url.URL {
	u := e.host.url(e.server.APIRoot + e.path + "/" + r.path)
	u.RawQuery = r.query.Encode()
	if r.url != nil {
		*u = *r.url
	}
	if e.server.Host != e.server.registry && e.host.owns(u) && !u.Query().Has("ns") {
		return withQuery(u, "ns", e.server.registry)
	}
	return u
}

// withQuery adds a parameter to a URL. It does not encode the other parameters again, because they may be signed.
func withQuery(u *url.URL, key, value string) *url.URL {
	added := *u
	added.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+url.Values{key: {value}}.Encode(), "&")
	return &added
}

// follow sends r and follows redirects. Only the registry itself receives authorization.
// ACR's storage refuses a request that has it: https://github.com/Azure/acr/issues/217
func (e *endpoint) follow(ctx context.Context, r request, authorization string) (*http.Response, error) {
	h := e.host
	u := e.firstURL(r)
	guest := "" // guest is an anonymous token for u, when u is on another registry.
	for range maxRedirects {
		header := guest
		if h.owns(u) {
			header = authorization
		}
		resp, err := h.send(ctx, r, u, header)
		if err != nil {
			return nil, err
		}
		c := parseChallenge(resp.Header)
		wantsToken := resp.StatusCode == http.StatusUnauthorized && c != nil && c.realm != ""
		if wantsToken && !h.owns(u) && guest == "" {
			drain(resp)
			guest, err = h.header(ctx, *c, authn.AuthConfig{}, strings.Fields(c.scope), nil)
			if err != nil {
				return nil, err
			}
			continue
		}
		if resp.StatusCode/100 != 3 || resp.Header.Get("Location") == "" {
			return resp, nil
		}
		u, err = location(resp)
		if err == nil && !strings.Contains(u.String(), r.redirectMustKeep) {
			return resp, nil
		}
		drain(resp)
		if err != nil {
			return nil, err
		}
		guest = ""
	}
	return nil, fmt.Errorf("%s redirects more than %d times", h.name, maxRedirects)
}

// send makes one request. If the host does not speak TLS, and is on loopback or may use HTTP, it sends the request again as HTTP.
func (h *host) send(ctx context.Context, r request, u *url.URL, authorization string) (*http.Response, error) {
	req := (&http.Request{Method: r.method, URL: u, Header: http.Header{}, ContentLength: r.size}).WithContext(ctx)
	maps.Copy(req.Header, r.header)
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
	}
	if h.owns(u) {
		addMissingHeaders(req.Header, h.extraHeader)
	}
	if r.size > 0 {
		body, err := r.body()
		if err != nil {
			return nil, localError{err}
		}
		req.Body = body
	}
	resp, err := h.RoundTrip(req)
	if u.Scheme != "https" || !h.owns(u) {
		return resp, err
	}
	if err == nil {
		h.sawTLS.Store(true)
	} else if errors.Is(err, errNotTLS) && (h.allowsHTTP || isLoopback(u.Hostname())) && !h.sawTLS.Load() {
		h.plain.Store(true)
		plain := *u
		plain.Scheme = "http"
		return h.send(ctx, r, &plain, authorization)
	}
	return resp, err
}

func location(resp *http.Response) (*url.URL, error) {
	u, err := resp.Location()
	if err != nil {
		return nil, fmt.Errorf("%s answered %d without a usable Location", resp.Request.URL.Host, resp.StatusCode) // err is dropped, because it would quote a URL that may be signed.
	}
	return u, nil
}

// drain closes a response so that its connection can be used again.
func drain(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, 16<<10)
	_ = resp.Body.Close()
}

// answer is a response without its body.
type answer struct {
	code int
	// size is the Content-Length, or -1 if there is none.
	size     int64
	header   http.Header
	location *url.URL
}

// exchange is [endpoint.do] for a response whose body is not needed.
func (e *endpoint) exchange(ctx context.Context, r request, wanted ...int) (answer, error) {
	resp, err := e.do(ctx, r, wanted...)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	to, _ := resp.Location() // Most answers have no Location.
	return answer{code: resp.StatusCode, size: resp.ContentLength, header: resp.Header, location: to}, nil
}
