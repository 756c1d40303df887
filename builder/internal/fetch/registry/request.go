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
	renewed := false
	// A round that found another request's newer grant proves nothing, so there may be several.
	for round := 0; err == nil; round++ {
		var resp *http.Response
		if resp, err = e.follow(ctx, r, g.header); err != nil {
			break
		}
		if slices.Contains(wanted, resp.StatusCode) {
			return resp, nil
		}
		status := readStatus(resp)
		// ECR Public answers 400 to a token that it does not take.
		badToken := status.code == http.StatusUnauthorized || status.code == http.StatusBadRequest && strings.HasPrefix(status.detail, "DENIED")
		if !e.host.owns(resp.Request.URL) || !badToken && status.code != http.StatusForbidden {
			return nil, retry.Status(resp, status)
		}
		c := parseChallenge(resp.Header)
		scope := ""
		if c != nil {
			e.host.challenge.Store(c)
			scope = c.scope
		} else {
			e.host.challenge.CompareAndSwap(nil, &challenge{})
		}
		l, from := e.host.logins[g.login], g.login
		status.remedy = l.remedy
		mayHaveExpired := badToken || r.method == http.MethodHead || strings.Contains(status.detail, "expired")
		switch {
		case round > 2*len(e.host.logins)+2:
			return nil, status
		case g.serial == 0, e.superseded(g):
		case mayHaveExpired && !renewed:
			renewed = true
		case l.fallsBack && g.login+1 < len(e.host.logins):
			from, renewed = from+1, false
		default:
			return nil, status
		}
		g, err = e.authorize(ctx, g, from, scope)
	}
	return nil, err
}

func (e *endpoint) superseded(g grant) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.grant.serial != g.serial
}

// follow sends r and follows redirects. Only the registry itself is sent authorization.
func (e *endpoint) follow(ctx context.Context, r request, authorization string) (*http.Response, error) {
	h, u := e.host, r.url
	if u == nil {
		u = h.url("/v2/" + e.path + "/" + r.path)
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
		if c := parseChallenge(resp.Header); resp.StatusCode == http.StatusUnauthorized && !h.owns(u) && guest == "" && c != nil && c.realm != "" {
			drain(resp)
			if guest, err = h.header(ctx, *c, authn.AuthConfig{}, strings.Fields(c.scope)); err != nil {
				return nil, err
			}
			continue
		}
		if resp.StatusCode/100 != 3 || resp.Header.Get("Location") == "" {
			return resp, nil
		}
		drain(resp)
		if u, err = location(resp); err != nil {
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
		var err error
		if req.Body, err = r.body(); err != nil {
			return nil, localError{err}
		}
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
