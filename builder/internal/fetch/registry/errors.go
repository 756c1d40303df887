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
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

var (
	errStalled  = errors.New("stalled")
	errNoHost   = errors.New("there is no host")
	errNoTunnel = errors.New("the proxy did not connect to it")
	errNotTLS   = errors.New("it does not speak HTTPS: if that is meant, set plain_http for it in the spec")
)

// localError is a failure on this machine, which neither a mirror nor a retry would fix.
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

func isTemporary(err error) bool { return errors.As(err, new(*retry.Temporary)) }

// withoutRetry returns the cause of a temporary error, so that no caller retries it again.
func withoutRetry(err error) error {
	if temporary, ok := errors.AsType[*retry.Temporary](err); ok {
		return temporary.Err
	}
	return err
}

// isUnreachable reports whether no connection to the server could be made or kept.
func isUnreachable(err error) bool {
	return errors.As(err, new(*net.OpError)) || errors.Is(err, errNoHost) || errors.Is(err, errNoTunnel)
}

// isDenied reports whether the server refused the credentials, or refused them access.
func isDenied(err error) bool {
	status, ok := errors.AsType[*statusError](err)
	return ok && (status.badToken() || status.code == http.StatusForbidden)
}

// failures returns the error of each endpoint.
func failures(err error) []error {
	var all allFailed
	if errors.As(err, &all) {
		return all
	}
	return []error{err}
}

// withKind gives the final error of a request its kind. An image is "not found" only if every endpoint answered 404.
func withKind(err error) error {
	anyStatus := func(code int) bool {
		return slices.ContainsFunc(failures(err), func(err error) bool { return statusOf(err) == code })
	}
	switch {
	case notFound(err):
		return failure.NotFound.Mark(err)
	case anyStatus(http.StatusTooManyRequests):
		return failure.RateLimited.Mark(err)
	case anyStatus(http.StatusProxyAuthRequired), slices.ContainsFunc(failures(err), isDenied):
		return failure.Unauthorized.Mark(err)
	}
	return err
}

// notFound reports whether every endpoint answered 404.
func notFound(err error) bool {
	return !slices.ContainsFunc(failures(err), func(err error) bool { return statusOf(err) != http.StatusNotFound })
}

// Withheld reports whether at least one endpoint answered that it lacks a document or will not serve it, and every other
// endpoint answered the same or was out of reach. The registry behind an air-gapped mirror is out of reach.
// Harbor answers 412 for an image that its policy blocks: https://github.com/GoogleContainerTools/kaniko/issues/2852
func Withheld(err error) bool {
	answered := false
	for _, err := range failures(err) {
		switch statusOf(err) {
		case http.StatusNotFound, http.StatusForbidden, http.StatusPreconditionFailed:
			answered = true
		case 0:
			if errors.Is(err, bundle.ErrCorrupt) {
				return false
			}
		default:
			return false
		}
	}
	return answered
}

// networkError classifies a failed request. A mistake in the settings gets advice. Any other failure is marked as temporary.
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

// wantsClientCertificate matches the text of the server's TLS alert, because crypto/tls does not export the alert's type.
func wantsClientCertificate(err error) bool {
	var op *net.OpError
	if !errors.As(err, &op) || op.Op != "remote error" {
		return false
	}
	alert := op.Err.Error()
	return strings.Contains(alert, "certificate") || strings.Contains(alert, "handshake failure")
}
