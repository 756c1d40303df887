package builder

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/cache"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/ecrauth"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// FetchOptions are the options of [Fetch], [Lock] and [Bake].
type FetchOptions struct {
	Reporting
	// Spec says what to fetch. [spec.Load] makes one from files and settings.
	Spec spec.Spec
	// CacheDir keeps downloads for later runs, and may be shared by runs at the same time.
	// The default is PREBAKE_CACHE_DIR, or else "prebake" in the user's cache folder.
	CacheDir string
	// NoCache neither reads nor fills a cache, whatever CacheDir says. [Fetch] then downloads each layer
	// straight to its place in a plain bundle, and so writes half as much.
	NoCache bool
	// Concurrency bounds the requests that run at once. The default is 16.
	Concurrency int
	// FirstByteTimeout is how long a registry may say nothing before its answer starts, as a proxy does while it
	// fills its cache. The default is 10 minutes.
	FirstByteTimeout time.Duration
	AWS              AWSCredentials
	// Since names a bundle or a node's receipt. [Fetch] then writes a delta, which leaves out the layers
	// that this has: see [Join]. [Lock] and [Bake] refuse it, and Referrers too.
	Since string
	// Referrers makes [Fetch] take along every signature, attestation and SBOM, for [Push] to pass on.
	// Without it a bundle carries only the signatures that the spec's trust rules have accepted.
	Referrers bool

	// held fixes the digests of some sources, for a spec with no lock.
	held *spec.Lock
	// hostsDirs are the folders with the hosts.toml files of the node that is being baked.
	hostsDirs []string
	tuning    fetch.Tuning
}

// AWSCredentials say who asks ECR for tokens, unless a registry has a profile of its own.
// The zero value is Docker's config, and then the AWS SDK's default chain.
// The keys are left out when the value is printed, logged or turned into JSON.
type AWSCredentials struct {
	AccessKeyID     string `json:"-"`
	SecretAccessKey string `json:"-"`
	SessionToken    string `json:"-"`
	// Profile names a profile of the shared AWS config. Keys come before it.
	Profile string `json:"profile,omitempty"`
}

// Format implements [fmt.Formatter].
func (c AWSCredentials) Format(f fmt.State, _ rune) {
	_, _ = io.WriteString(f, c.LogValue().String())
}

// LogValue implements [slog.LogValuer].
func (c AWSCredentials) LogValue() slog.Value {
	return slog.StringValue(fmt.Sprintf("{profile:%q keys:%t}", c.Profile, c.AccessKeyID != ""))
}

// Validate returns an error if only part of a key is given.
func (c AWSCredentials) Validate() error {
	given := c.AccessKeyID+c.SecretAccessKey+c.SessionToken != ""
	whole := c.AccessKeyID != "" && c.SecretAccessKey != ""
	if given && !whole {
		return errors.New("AWS credentials need both an access key ID and a secret access key")
	}
	return nil
}

func (c AWSCredentials) identity() ecrauth.Identity {
	return ecrauth.Identity{AccessKeyID: c.AccessKeyID, SecretAccessKey: c.SecretAccessKey, SessionToken: c.SessionToken, Profile: c.Profile}
}

// Validate returns every mistake in the options that shows without a network.
func (o FetchOptions) Validate() error {
	_, err := o.Spec.Normalize()
	return errors.Join(err, o.AWS.Validate(), validateConcurrency(o.Concurrency), validateFirstByteTimeout(o.FirstByteTimeout))
}

func validateFirstByteTimeout(d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("a first-byte timeout of %s is negative", d)
	}
	return nil
}

const maxConcurrency = 128

func validateConcurrency(n int) error {
	if n < 0 || n > maxConcurrency {
		return fmt.Errorf("concurrency %d is not between 1 and %d", n, maxConcurrency)
	}
	return nil
}

func cacheDirOr(dir string) (string, error) {
	if dir != "" {
		return dir, nil
	}
	return cache.DefaultDir()
}
