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

// challenge is how a registry wants to be logged in to. Without a realm it is Basic.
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

// grant is what an endpoint sends as Authorization. The zero value is nothing.
type grant struct {
	header string
	// login indexes the host's logins, and creds are what that gave.
	login int
	creds authn.AuthConfig
	// serial tells one grant of an endpoint from the next, and is 0 before the first.
	serial int
}

// deniedError is a token server's refusal of credentials.
type deniedError struct{ *statusError }

// authorize returns the endpoint's grant. If that is still old, it gets a new one from the login numbered from,
// or a later one. Passing the zero grant asks for one only if the host is known to want it.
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
		header, err := e.host.header(ctx, *c, creds, scopes)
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

// header turns credentials into the Authorization that c asks for.
func (h *host) header(ctx context.Context, c challenge, creds authn.AuthConfig, scopes []string) (string, error) {
	switch {
	case creds.RegistryToken != "":
		return "Bearer " + creds.RegistryToken, nil
	case c.realm != "":
		token, err := h.exchange(ctx, c, creds, scopes)
		return "Bearer " + token, err
	case creds.Username+creds.Password != "":
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(creds.Username+":"+creds.Password)), nil
	}
	return "", nil
}

func (h *host) exchange(ctx context.Context, c challenge, creds authn.AuthConfig, scopes []string) (string, error) {
	realm, err := url.Parse(c.realm)
	if err != nil {
		return "", fmt.Errorf("%s names a token server that is not a URL", h.name)
	}
	if err := h.permits(realm); err != nil {
		return "", err
	}
	// The library takes a private address for a token server only if it is the registry's. Another port of it is as good.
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
	server := &tokenServer{host: h}
	token, err := transport.Exchange(ctx, registry, authenticator, server, scopes, &transport.Challenge{
		Scheme: "bearer", Insecure: realm.Scheme == "http", Parameters: map[string]string{"realm": c.realm, "service": c.service},
	})
	switch {
	case err == nil:
		return cmp.Or(token.AccessToken, token.Token), nil
	case server.failure != nil:
		return "", server.failure
	case server.asked:
		// The library's message would quote the answer.
		return "", &retry.Temporary{Err: fmt.Errorf("the token server %s answered without a token", realm.Host)}
	}
	return "", fmt.Errorf("%s: %w", h.name, err)
}

// tokenServer keeps our own account of a failure, as the library's lacks Retry-After and quotes whole bodies.
type tokenServer struct {
	host    *host
	asked   bool
	failure error
}

func (s *tokenServer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.host.RoundTrip(req)
	s.asked = true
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
