package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

// statusError is an answer with an unexpected HTTP status.
type statusError struct {
	peer string
	code int
	// reason and message are the server's own, such as "DENIED" and "Your token has expired".
	reason, message string
	remedy          string
}

func (e *statusError) Error() string {
	s := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", e.peer, e.code, http.StatusText(e.code)))
	if detail := strings.Trim(e.reason+": "+e.message, ": "); detail != "" {
		s += fmt.Sprintf(" (%.400s)", detail)
	}
	if e.remedy != "" {
		s += ": " + e.remedy
	}
	return s
}

// badToken reports whether the registry rejected the credentials. ECR Public answers 400 for that, and not 401:
// https://github.com/aws/containers-roadmap/issues/2835
func (e *statusError) badToken() bool {
	if e.code == http.StatusBadRequest {
		return e.reason == "DENIED"
	}
	return e.code == http.StatusUnauthorized
}

// proxyRefusal is the error for a proxy's 407. The proxy's own message is not quoted, because it may repeat the password.
func proxyRefusal() *statusError {
	return &statusError{
		peer:   "the proxy",
		code:   http.StatusProxyAuthRequired,
		remedy: "put its user and password in the proxy's URL, which is the registry's proxy in the spec, or else HTTPS_PROXY or HTTP_PROXY",
	}
}

// statusOf returns the status that err stems from, or 0 if no answer came.
func statusOf(err error) int {
	var status *statusError
	if errors.As(err, &status) {
		return status.code
	}
	return 0
}

var (
	storageCode = regexp.MustCompile(`<Code>(\w{1,64})</Code>`)
	urlQuery    = regexp.MustCompile(`\?\S+=\S+`)
)

// readStatus closes resp and describes it. Storage servers echo signatures and some registries echo
// tokens, so only a registry's code and message are quoted, and never what the request had as credentials.
func readStatus(resp *http.Response) *statusError {
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusProxyAuthRequired {
		return proxyRefusal()
	}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // If the body cannot be read, the status is enough.
	e := &statusError{peer: resp.Request.URL.Host, code: resp.StatusCode}
	var reply struct {
		Errors []struct{ Code, Message string }
	}
	if json.Unmarshal(body, &reply) == nil && len(reply.Errors) > 0 {
		e.reason = redact(reply.Errors[0].Code, resp.Request)
		e.message = redact(reply.Errors[0].Message, resp.Request)
	} else if m := storageCode.FindSubmatch(body); m != nil {
		e.reason = redact(string(m[1]), resp.Request)
	}
	return e
}

func redact(text string, req *http.Request) string {
	for _, secret := range secrets(req) {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return strings.Map(printable, urlQuery.ReplaceAllString(text, "?***"))
}

func secrets(req *http.Request) []string {
	_, token, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	_, password, _ := req.BasicAuth()
	all := []string{token, password}
	for name, values := range req.Header {
		// Any other header comes from hosts.toml, and may be a key.
		if !slices.Contains([]string{"Accept", "Authorization", "Content-Range", "Content-Type", "Range", "User-Agent"}, name) {
			all = append(all, values...)
		}
	}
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

// spentQuota matches the messages of Docker Hub and ECR Public for a quota that will not recover in a few minutes:
// https://docs.docker.com/docker-hub/usage/pulls/
var spentQuota = regexp.MustCompile(`(?i)pull rate limit|data limit exceeded`)

// isQuotaSpent reports whether a 429 is for a quota of hours or of a month, and not for a short-term limit.
func isQuotaSpent(status *statusError, header http.Header) bool {
	if spentQuota.MatchString(status.message) {
		return true
	}
	// Docker Hub counts down in this header, as "76;w=21600": https://docs.docker.com/docker-hub/usage/pulls/
	remaining, window, _ := strings.Cut(header.Get("Ratelimit-Remaining"), ";w=")
	seconds, _ := strconv.Atoi(window) // A missing window counts as zero seconds.
	return remaining == "0" && time.Duration(seconds)*time.Second > retry.MaxWait
}

// withoutRemedy drops the advice from the status in err, for a caller that has better advice.
func withoutRemedy(err error) error {
	status, ok := errors.AsType[*statusError](err)
	if !ok {
		return err
	}
	bare := *status
	bare.remedy = ""
	return withKind(&bare)
}
