package registry

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

var (
	errStalled = errors.New("stalled")
	errNotTLS  = errors.New("it does not speak HTTPS: if that is meant, set plain_http for it in the spec")
)

// localError is a failure on this machine, which neither a mirror nor another try would mend.
type localError struct{ error }

func (e localError) Unwrap() error { return e.error }

// allFailed holds the failure of each endpoint.
type allFailed []error

func (errs allFailed) Unwrap() []error { return errs }

func (errs allFailed) Error() string {
	var each []string
	for _, err := range errs {
		each = append(each, err.Error())
	}
	return strings.Join(each, "; and ")
}

// notFound reports whether every endpoint said that it does not have what was asked for.
func notFound(err error) bool {
	var all allFailed
	if !errors.As(err, &all) {
		all = allFailed{err}
	}
	return !slices.ContainsFunc(all, func(err error) bool {
		var status *statusError
		return !errors.As(err, &status) || status.code != http.StatusNotFound
	})
}

// withheld reports whether an endpoint said that it lacks or will not give what was asked for,
// and the others said so too or were out of reach, as the registry behind an air-gapped mirror is.
func withheld(err error) bool {
	var all allFailed
	if !errors.As(err, &all) {
		all = allFailed{err}
	}
	said := false
	for _, err := range all {
		var status *statusError
		if errors.As(err, &status) && slices.Contains([]int{http.StatusNotFound, http.StatusForbidden, http.StatusPreconditionFailed}, status.code) {
			said = true
		} else if status != nil || errors.Is(err, bundle.ErrCorrupt) {
			return false
		}
	}
	return said
}

// networkError tells a mistake, which says what to change, from a failure that may pass.
func networkError(peer string, err error) error {
	var dns *net.DNSError
	var op *net.OpError
	switch {
	case errors.As(err, new(localError)):
		return err
	case errors.As(err, new(tls.RecordHeaderError)):
		return fmt.Errorf("%s: %w", peer, errNotTLS)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return fmt.Errorf("%s: %w: if a private CA signed it, set ca_file for the registry in the spec", peer, err)
	case errors.As(err, &op) && op.Op == "remote error" && (strings.Contains(err.Error(), "certificate") || strings.Contains(err.Error(), "handshake failure")):
		return fmt.Errorf("%s: %w: if it wants a client certificate, set cert_file and key_file for it in the spec", peer, err)
	case errors.As(err, &dns) && dns.IsNotFound:
		return fmt.Errorf("there is no host %q: check the name, or set HTTPS_PROXY if this network needs a proxy", dns.Name)
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENETUNREACH):
		return &retry.Temporary{Err: fmt.Errorf("%s: %w", peer, err), Tries: 4}
	}
	return &retry.Temporary{Err: fmt.Errorf("%s: %w", peer, err)}
}

// statusError is an answer that was not hoped for.
type statusError struct {
	peer   string
	code   int
	detail string
	remedy string
}

func (e *statusError) Error() string {
	s := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", e.peer, e.code, http.StatusText(e.code)))
	if e.detail != "" {
		s += " (" + e.detail + ")"
	}
	if e.remedy != "" {
		s += ": " + e.remedy
	}
	return s
}

var (
	storageCode = regexp.MustCompile(`<Code>(\w{1,64})</Code>`)
	urlQuery    = regexp.MustCompile(`\?\S+=\S+`)
)

// readStatus closes resp and describes it. Storage servers echo signatures and some registries echo
// tokens, so only a registry's code and message are quoted, and never what the request had as credentials.
func readStatus(resp *http.Response) *statusError {
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the status says enough
	e := &statusError{peer: resp.Request.URL.Host, code: resp.StatusCode}
	var reply struct {
		Errors []struct{ Code, Message string }
	}
	if json.Unmarshal(body, &reply) == nil && len(reply.Errors) > 0 {
		e.detail = strings.Trim(reply.Errors[0].Code+": "+reply.Errors[0].Message, ": ")
	} else if m := storageCode.FindSubmatch(body); m != nil {
		e.detail = string(m[1])
	}
	for _, secret := range secrets(resp.Request) {
		e.detail = strings.ReplaceAll(e.detail, secret, "***")
	}
	e.detail = fmt.Sprintf("%.400s", strings.Map(printable, urlQuery.ReplaceAllString(e.detail, "?***")))
	if e.code == http.StatusTooManyRequests {
		e.remedy = "log in for a higher limit, set a mirror, or keep the cache between builds"
	}
	return e
}

func secrets(req *http.Request) []string {
	_, token, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	_, password, _ := req.BasicAuth()
	all := []string{token, password}
	for _, values := range req.URL.Query() {
		all = append(all, slices.DeleteFunc(values, func(v string) bool { return len(v) < 16 })...)
	}
	return slices.DeleteFunc(all, func(s string) bool { return s == "" })
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
