// Package spec says what to bake. It reads spec files, image lists, lock files and Kubernetes manifests,
// and never uses the network.
//
// [Load] merges every way of saying it into one [Spec], which package builder takes.
package spec

import (
	"cmp"
	"errors"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

const (
	// DefaultPauseImage is the pause image that Amazon's AL2023 build uses.
	DefaultPauseImage = "public.ecr.aws/eks-distro/kubernetes/pause:3.10"
	// DefaultPauseName is the name under which nodeadm expects the pause image.
	DefaultPauseName = "localhost/kubernetes/pause:latest"
	// AllPlatforms stands for every platform of each image, and keeps its whole index.
	AllPlatforms = "all"
	// DefaultFile is the usual name of a spec file.
	DefaultFile = "prebake.yaml"
	// DefaultLockFile is the usual name of a lock file.
	DefaultLockFile = "prebake.lock"
)

// version is the format of the spec files and lock files that this release writes, and the newest that it reads.
const version = 1

// ErrNewerFormat marks a spec or a lock that a later release wrote.
var ErrNewerFormat = errors.New("upgrade prebake")

// Spec is what to bake. The zero value is the default pause image, for Linux on this machine's architecture.
type Spec struct {
	Pause Pause `yaml:"pause,omitempty"`
	// Platforms are written as "linux/arm64", or are just [AllPlatforms]. None means Linux on this machine's architecture.
	Platforms  []string   `yaml:"platforms,omitempty"`
	Images     []Image    `yaml:"images,omitempty"`
	Registries []Registry `yaml:"registries,omitempty"`
	// Trust says who must have signed the images. With no rule, no signature is checked.
	Trust []TrustRule `yaml:"trust,omitempty"`
	// Ignore holds patterns of repositories, written as [TrustRule.Match] is. A matching image is never taken from
	// manifests, suggested, or reported as missing. An image that the spec or an image list names is still baked.
	Ignore []string `yaml:"ignore,omitempty"`

	// Lock fixes the digest of each source, if set. It must fit the spec.
	Lock *Lock `yaml:"-"`
	// LockFile is where the lock is or would be kept. A lock names local sources relative to it.
	LockFile string `yaml:"-"`
	// IncludedLock holds the digests that the locks of included specs decide. Lock must agree with it.
	IncludedLock *Lock `yaml:"-"`
	// ReadFrom names the files that [Load] has read.
	ReadFrom []string `yaml:"-"`
}

// Pause is the sandbox image. It is always pinned and unpacked.
type Pause struct {
	// Source is as [Image.Source]. The default is [DefaultPauseImage].
	Source string `yaml:"source,omitempty"`
	// Name is what containerd's config calls it. The default is [DefaultPauseName],
	// except that an adopted image with no Name keeps the one that the node's config gives it.
	Name string `yaml:"name,omitempty"`
	// Adopt keeps the pause image that the node has, and fetches none.
	Adopt bool `yaml:"adopt,omitempty"`
	// Aliases and EKSRegions are as those of [Image].
	Aliases    []string `yaml:"aliases,omitempty"`
	EKSRegions []string `yaml:"eks_regions,omitempty"`
	// DefaultIsChosen means that the user asked for [DefaultPauseImage] by name, and that it was not just filled in.
	DefaultIsChosen bool `yaml:"-"`
}

// IsChosen reports whether the user chose the pause image or its name. If not, the bake of a named group keeps the
// node's pause image, and an adopted image keeps its name.
func (p Pause) IsChosen() bool {
	if p.Adopt {
		return p.Name != ""
	}
	isFilledIn := cmp.Or(p.Source, DefaultPauseImage) == DefaultPauseImage && cmp.Or(p.Name, DefaultPauseName) == DefaultPauseName
	return p.DefaultIsChosen || !isFilledIn || len(p.Aliases)+len(p.EKSRegions) > 0
}

// Registry says how to reach one registry. Most need no entry.
type Registry struct {
	// Host is as in an image's name, with its port if it has one.
	Host string `yaml:"host"`
	// Mirrors are tried in order before the registry itself. Each is "HOST[/PREFIX]", or the URL of a registry API,
	// which ends in "/v2/". A mirror's host may have an entry of its own.
	Mirrors []string `yaml:"mirrors,omitempty"`
	// PlainHTTP uses no TLS. A loopback registry does not need it.
	PlainHTTP bool `yaml:"plain_http,omitempty"`
	// CAFile holds PEM certificates to trust beside the system's.
	CAFile string `yaml:"ca_file,omitempty"`
	// CertFile and KeyFile are a client certificate and its key, in PEM.
	CertFile string `yaml:"cert_file,omitempty"`
	KeyFile  string `yaml:"key_file,omitempty"`
	// Proxy is the URL of a proxy. The default comes from HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
	Proxy string `yaml:"proxy,omitempty"`
	// AWSProfile is the profile that gets the token of this ECR registry.
	AWSProfile string `yaml:"aws_profile,omitempty"`
	// AWSRoleARN is a role to assume first, with AWSExternalID if its trust policy asks for one.
	AWSRoleARN    string `yaml:"aws_role_arn,omitempty"`
	AWSExternalID string `yaml:"aws_external_id,omitempty"`
}

// Normalize returns s with its defaults filled in, its names in full, and its images merged and sorted,
// or every mistake in it. It leaves Platforms empty if it was. It reads no file.
func (s Spec) Normalize() (Spec, error) {
	d := draft{
		pause:        draftPauseOf(s.Pause),
		trust:        draftRulesOf(s.Trust),
		ignore:       input.Texts(s.Ignore...),
		lock:         s.Lock,
		lockFile:     s.LockFile,
		includedLock: s.IncludedLock,
		readFrom:     s.ReadFrom,
	}
	d.add(s.Platforms, s.Images, s.Registries)
	return check(d, new(input.Problems))
}

// Marshal returns s as a spec file, without its lock. Relative paths stay as they are.
// It fails if the trust rules are of several policies, as [MarshalTrust] does.
func (s Spec) Marshal() ([]byte, error) {
	if len(Policies(s.Trust)) > 1 {
		return nil, errSeveralPolicies
	}
	if !s.Pause.IsChosen() { // a file that spelled out the defaults would choose them
		s.Pause = Pause{Adopt: s.Pause.Adopt}
	} else if s.Pause.DefaultIsChosen {
		s.Pause.Source = cmp.Or(s.Pause.Source, DefaultPauseImage)
	}
	return marshal("", struct {
		Version int `yaml:"version"`
		Spec    `yaml:",inline"`
	}{version, s})
}
