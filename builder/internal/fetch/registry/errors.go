package registry

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

var (
	errStalled = errors.New("stalled")
	errNoHost  = errors.New("there is no host")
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

// failures returns what each endpoint said.
func failures(err error) []error {
	var all allFailed
	if errors.As(err, &all) {
		return all
	}
	return []error{err}
}

// withKind marks the final error of a request. A mirror's 404 alone does not make an image not found.
func withKind(err error) error {
	anyStatus := func(is func(*statusError) bool) bool {
		return slices.ContainsFunc(failures(err), func(err error) bool {
			var status *statusError
			return errors.As(err, &status) && is(status)
		})
	}
	switch {
	case notFound(err):
		return failure.NotFound.Mark(err)
	case anyStatus(func(s *statusError) bool { return s.code == http.StatusTooManyRequests }):
		return failure.RateLimited.Mark(err)
	case anyStatus(func(s *statusError) bool { return s.badToken() || isDenial(s.code) }):
		return failure.Unauthorized.Mark(err)
	}
	return err
}

func isDenial(code int) bool {
	return code == http.StatusForbidden || code == http.StatusProxyAuthRequired
}

// notFound reports whether every endpoint said that it does not have what was asked for.
func notFound(err error) bool {
	return !slices.ContainsFunc(failures(err), func(err error) bool { return statusOf(err) != http.StatusNotFound })
}

// Withheld reports whether an endpoint said that it lacks or will not give what was asked for,
// and the others said so too or were out of reach, as the registry behind an air-gapped mirror is.
func Withheld(err error) bool {
	said := false
	for _, err := range failures(err) {
		switch statusOf(err) {
		case http.StatusNotFound, http.StatusForbidden, http.StatusPreconditionFailed:
			said = true
		case 0:
			if errors.Is(err, bundle.ErrCorrupt) {
				return false
			}
		default:
			return false
		}
	}
	return said
}

// networkError tells a mistake, which says what to change, from a failure that may pass.
func networkError(peer string, err error) error {
	var dns *net.DNSError
	switch {
	case errors.As(err, new(localError)), statusOf(err) == http.StatusProxyAuthRequired:
		return err
	case errors.As(err, new(tls.RecordHeaderError)):
		return fmt.Errorf("%s: %w", peer, errNotTLS)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return fmt.Errorf("%s: %w: if a private CA signed it, set ca_file for the registry in the spec", peer, err)
	case wantsClientCertificate(err):
		return fmt.Errorf("%s: %w: if it wants a client certificate, set cert_file and key_file for it in the spec", peer, err)
	case errors.As(err, &dns) && dns.IsNotFound:
		return fmt.Errorf("%w %q: check the name, or set HTTPS_PROXY if this network needs a proxy", errNoHost, dns.Name)
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENETUNREACH):
		return &retry.Temporary{Err: fmt.Errorf("%s: %w", peer, err), Tries: 4}
	}
	return &retry.Temporary{Err: fmt.Errorf("%s: %w", peer, err)}
}

// wantsClientCertificate goes by the words of the server's alert, since crypto/tls does not export its type.
func wantsClientCertificate(err error) bool {
	var op *net.OpError
	if !errors.As(err, &op) || op.Op != "remote error" {
		return false
	}
	alert := op.Err.Error()
	return strings.Contains(alert, "certificate") || strings.Contains(alert, "handshake failure")
}
