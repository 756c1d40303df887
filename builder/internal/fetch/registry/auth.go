package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker/auth"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

// challenge is a registry's WWW-Authenticate header. A challenge without a realm asks for Basic authentication.
type challenge struct{ realm, service, scope string }

func parseChallenge(h http.Header) *challenge {
	var found *challenge
	for _, c := range auth.ParseAuthHeader(h) {
		switch c.Scheme {
		case auth.BearerAuth:
			return &challenge{realm: c.Parameters["realm"], service: c.Parameters["service"], scope: c.Parameters["scope"]}
		case auth.BasicAuth:
			found = &challenge{}
		}
	}
	return found
}

// grant is the Authorization header that an endpoint sends, and where it came from. The zero value sends no header.
type grant struct {
	header string
	// login is an index into the host's logins, and creds are the credentials that this login gave.
	login int
	creds authn.AuthConfig
	// serial counts the endpoint's grants, so that a request can see that another request has renewed the grant.
	serial int
}

// deniedError is a token server's refusal of credentials.
type deniedError struct{ *statusError }

// authorize returns the endpoint's grant. If the grant is still old, it first gets a new one, starting with the login
// at index from. If old is the zero grant, it gets one only if the host is already known to need authorization.
func (e *endpoint) authorize(ctx context.Context, old grant, from int, scope string) (grant, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := e.host.challenge.Load()
	if c == nil && e.host.isECR {
		c = &challenge{}
	}
	if e.grant.serial != old.serial || c == nil {
		return e.grant, nil
	}
	scopes := slices.Compact(append([]string{"repository:" + e.path + ":" + e.actions}, strings.Fields(scope)...))
	for i := from; ; i++ {
		l := e.host.logins[i]
		last := i == len(e.host.logins)-1
		creds, err := l.get(ctx, e.path, old.creds)
		if errors.Is(err, errNoLogin) && !last {
			continue
		}
		if err != nil {
			return old, err
		}
		header, err := e.host.header(ctx, *c, creds, scopes, e.host.extraHeader)
		var denied deniedError
		if errors.As(err, &denied) {
			if l.fallsBack && !last {
				continue
			}
			denied.remedy = l.remedy
			return old, denied.statusError
		}
		if err != nil {
			return old, err
		}
		if creds != (authn.AuthConfig{}) {
			e.host.loggedIn.Store(true)
		}
		e.grant = grant{header: header, login: i, creds: creds, serial: old.serial + 1}
		return e.grant, nil
	}
}

// header turns credentials into the Authorization that c asks for. extra is sent to the token server.
func (h *host) header(ctx context.Context, c challenge, creds authn.AuthConfig, scopes []string, extra http.Header) (string, error) {
	switch {
	case creds.RegistryToken != "":
		return "Bearer " + creds.RegistryToken, nil
	case c.realm != "":
		token, err := h.exchange(ctx, c, creds, scopes, extra)
		return "Bearer " + token, err
	case creds.Username+creds.Password != "":
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(creds.Username+":"+creds.Password)), nil
	}
	return "", nil
}

func (h *host) exchange(ctx context.Context, c challenge, creds authn.AuthConfig, scopes []string, extra http.Header) (string, error) {
	realm, err := url.Parse(c.realm)
	if err != nil {
		return "", fmt.Errorf("%s names a token server that is not a URL", h.name)
	}
	if err := h.permits(realm); err != nil {
		return "", err
	}
	// go-containerregistry accepts a token server on a private address only if that is the registry's own host and port.
	// Another port of the same host is just as safe.
	trusted := h.address
	if realm.Hostname() == h.url("").Hostname() || h.sharesLoopback(realm) {
		trusted = realm.Host
	}
	registry, err := name.NewRegistry(trusted)
	if err != nil {
		return "", err
	}
	authenticator := authn.Anonymous
	if creds != (authn.AuthConfig{}) {
		authenticator = authn.FromConfig(creds)
	}
	server := &tokenServer{host: h, extraHeader: extra}
	token, err := transport.Exchange(ctx, registry, authenticator, server, scopes, &transport.Challenge{
		Scheme: "bearer", Insecure: realm.Scheme == "http", Parameters: map[string]string{"realm": c.realm, "service": c.service},
	})
	switch {
	case err == nil:
		return cmp.Or(token.AccessToken, token.Token), nil
	case server.failure != nil:
		return "", server.failure
	case server.requested:
		// The library's message would quote the answer.
		return "", &retry.Temporary{Err: fmt.Errorf("the token server %s answered without a token", realm.Host)}
	}
	return "", fmt.Errorf("%s: %w", h.name, err)
}

// tokenServer is the transport of a token exchange. It records a failure itself,
// because go-containerregistry's error lacks Retry-After and quotes the whole body, which may hold a secret.
type tokenServer struct {
	host        *host
	extraHeader http.Header
	requested   bool
	failure     error
}

func (s *tokenServer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	addMissingHeaders(req.Header, s.extraHeader)
	resp, err := s.host.RoundTrip(req)
	s.requested = true
	s.failure = err
	if err != nil || resp.StatusCode < 400 {
		return resp, err
	}
	status := readStatus(resp)
	s.failure = retry.Status(resp, status)
	if status.code <= http.StatusNotFound {
		s.failure = deniedError{status}
	}
	resp.Body = http.NoBody
	return resp, nil
}
