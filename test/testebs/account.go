// Package testebs is a strict mock of one region of an AWS account: the EBS direct APIs, and as much of EC2 and SSM
// as an AMI needs. It refuses what AWS's documentation says that AWS refuses, and it is as awkward as AWS may be:
// it pages, throttles, answers late that a resource exists, and fills the blocks that nobody wrote with noise.
//
// It was written from https://docs.aws.amazon.com/ebs/latest/userguide/ebs-accessing-snapshot.html and the API references,
// and has never been compared with AWS itself.
package testebs

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

// The account's own names.
const (
	Region = "us-west-2"
	Self   = "111122223333"
	// Amazon is the owner of public snapshots and AMIs.
	Amazon = "602401143452"
	// DefaultKey encrypts a snapshot that names no key.
	DefaultKey = "arn:aws:kms:" + Region + ":" + Self + ":key/default"
)

// Fault is something that goes wrong with one request.
type Fault int

// The faults.
const (
	None Fault = iota
	// Throttle and Fail refuse the request, as too frequent and with a server's error.
	Throttle
	Fail
	// Deny refuses the request as IAM does.
	Deny
	// Hang never answers.
	Hang
	// LoseAnswer carries the request out, and then drops the connection.
	LoseAnswer
	// Corrupt changes a byte of a block that is read.
	Corrupt
)

// Account is the mock. Set its fields before the first request, or in [Account.Change].
type Account struct {
	URL string
	// Latency delays every answer.
	Latency time.Duration
	// Inject, if set, chooses the fault for the nth request of an action, counted from 1.
	Inject func(action string, n int) Fault
	// EncryptByDefault is the account's setting of that name.
	EncryptByDefault bool
	// ShowsUEFI lets the account read the UEFI variables of an AMI that is not its own.
	ShowsUEFI bool
	// Parameters are those of SSM.
	Parameters map[string]string

	t testing.TB
	// blocks holds the data of every block that was ever written, one after the other.
	blocks *os.File

	mu        sync.Mutex
	stored    int64
	serial    int
	calls     map[string]int
	snapshots map[string]*Snapshot
	images    map[string]*Image
	started   map[string]startedSnapshot
}

// New serves an empty account on a listener until the test ends.
func New(t testing.TB, listener net.Listener) *Account {
	t.Helper()
	blocks, err := os.CreateTemp(t.TempDir(), "blocks")
	if err != nil {
		t.Fatal(err)
	}
	a := &Account{
		URL: "http://" + listener.Addr().String(), Parameters: map[string]string{}, t: t, blocks: blocks,
		calls: map[string]int{}, snapshots: map[string]*Snapshot{}, images: map[string]*Image{}, started: map[string]startedSnapshot{},
	}
	server := &http.Server{Handler: a, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _, _ = server.Close(), blocks.Close() })
	return a
}

// Env returns the variables that point AWS's SDK at the mock, and at nothing else.
func (a *Account) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + a.URL, "AWS_REGION=" + Region, "AWS_ACCESS_KEY_ID=AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY=example",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
	}
}

// Change calls f while no request is being served.
func (a *Account) Change(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}

// TakeCalls returns how many requests each action has had since the last call.
func (a *Account) TakeCalls() map[string]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	calls := a.calls
	a.calls = map[string]int{}
	return calls
}

func (a *Account) newID(prefix string) string {
	a.serial++
	return fmt.Sprintf("%s-%017x", prefix, a.serial)
}

// refusal is an error of an API.
type refusal struct {
	status                int
	code, message, reason string
}

func refuse(code, format string, args ...any) *refusal {
	return &refusal{status: http.StatusBadRequest, code: code, message: fmt.Sprintf(format, args...)}
}

// call is a request that has been read whole.
type call struct {
	*http.Request
	body  []byte
	fault Fault
}

// service is one API. Its actions run under the account's lock, and return what writes their answer.
type service struct {
	action            string
	run               func(*call) (func(http.ResponseWriter), *refusal)
	writeError        func(http.ResponseWriter, *refusal)
	throttled, denied string
}

func (a *Account) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{Request: r, body: make([]byte, max(r.ContentLength, 0))}
	if _, err := io.ReadFull(r.Body, c.body); err != nil {
		return // the client has given up
	}
	s := a.route(c)
	a.mu.Lock()
	a.calls[s.action]++
	n, inject, latency := a.calls[s.action], a.Inject, a.Latency
	a.mu.Unlock()
	if inject != nil {
		c.fault = inject(s.action, n)
	}
	time.Sleep(latency)

	var answer func(http.ResponseWriter)
	var refused *refusal
	switch {
	case !strings.Contains(r.Header.Get("Authorization"), "/"+Region+"/"):
		refused = &refusal{status: http.StatusForbidden, code: "InvalidSignatureException", message: "the request is not signed for " + Region}
	case c.fault == Throttle:
		refused = refuse(s.throttled, "rate exceeded")
	case c.fault == Fail:
		refused = &refusal{status: http.StatusInternalServerError, code: "InternalServerException", message: "an internal error has occurred"}
	case c.fault == Deny:
		refused = &refusal{status: http.StatusForbidden, code: s.denied, message: "not authorized to perform " + s.action}
	case c.fault == Hang:
		<-r.Context().Done()
		return
	default:
		a.Change(func() { answer, refused = s.run(c) })
	}
	switch {
	case c.fault == LoseAnswer:
		panic(http.ErrAbortHandler)
	case refused != nil:
		s.writeError(w, refused)
	default:
		answer(w)
	}
}

func (a *Account) route(c *call) service {
	switch {
	case strings.HasPrefix(c.URL.Path, "/snapshots"):
		return a.routeEBS(c)
	case c.Header.Get("X-Amz-Target") == "AmazonSSM.GetParameter":
		return service{action: "GetParameter", run: a.getParameter, writeError: writeJSONError, throttled: "ThrottlingException", denied: "AccessDeniedException"}
	}
	return a.routeEC2(c)
}
