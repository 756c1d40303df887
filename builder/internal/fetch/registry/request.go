package registry

import (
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

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

const maxRedirects = 10

// endpoint is a repository on one host, with the right to do actions there.
type endpoint struct {
	host          *host
	apiRoot       string
	path, actions string

	mu    sync.Mutex
	grant grant
}

// request can be sent more than once.
type request struct {
	method string
	// path follows "/v2/REPOSITORY/". A url replaces it.
	path   string
	url    *url.URL
	query  url.Values
	header http.Header
	body   func() (io.ReadCloser, error)
	size   int64
}

// do sends r, logs in as needed and follows redirects. Any status but those wanted is an error.
func (e *endpoint) do(ctx context.Context, r request, wanted ...int) (*http.Response, error) {
	g, err := e.authorize(ctx, grant{}, 0, "")
	if err != nil {
		return nil, err
	}
	renewed := false
	// A round that found another request's newer grant proves nothing, so there may be several.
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

// noteChallenge remembers how a refusal asks to be logged in to, and returns the scope that it names.
func (h *host) noteChallenge(header http.Header) (scope string) {
	c := parseChallenge(header)
	if c == nil {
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

// follow sends r and follows redirects. Only the registry itself is sent authorization.
func (e *endpoint) follow(ctx context.Context, r request, authorization string) (*http.Response, error) {
	h := e.host
	u := r.url
	if u == nil {
		u = h.url(e.apiRoot + e.path + "/" + r.path)
		u.RawQuery = r.query.Encode()
	}
	guest := "" // an anonymous token for u, when that is another registry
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
			guest, err = h.header(ctx, *c, authn.AuthConfig{}, strings.Fields(c.scope))
			if err != nil {
				return nil, err
			}
			continue
		}
		if resp.StatusCode/100 != 3 || resp.Header.Get("Location") == "" {
			return resp, nil
		}
		drain(resp)
		u, err = location(resp)
		if err != nil {
			return nil, err
		}
		guest = ""
	}
	return nil, fmt.Errorf("%s redirects more than %d times", h.name, maxRedirects)
}

// send makes one request. The first to a loopback registry also finds out whether that speaks TLS.
func (h *host) send(ctx context.Context, r request, u *url.URL, authorization string) (*http.Response, error) {
	req := (&http.Request{Method: r.method, URL: u, Header: http.Header{}, ContentLength: r.size}).WithContext(ctx)
	maps.Copy(req.Header, r.header)
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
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
	} else if errors.Is(err, errNotTLS) && isLoopback(u.Hostname()) && !h.sawTLS.Load() {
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
		return nil, fmt.Errorf("%s answered %d without a usable Location", resp.Request.URL.Host, resp.StatusCode) // err would quote it
	}
	return u, nil
}

// drain closes a response so that its connection can be used again.
func drain(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, 16<<10)
	_ = resp.Body.Close()
}

// answer is a response whose body does not matter.
type answer struct {
	code     int
	header   http.Header
	location *url.URL
}

func (e *endpoint) exchange(ctx context.Context, r request, wanted ...int) (answer, error) {
	resp, err := e.do(ctx, r, wanted...)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	to, _ := resp.Location() // most answers have none
	return answer{code: resp.StatusCode, header: resp.Header, location: to}, nil
}
