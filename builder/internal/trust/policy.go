// Package trust decides whether an image was signed by someone whom a policy trusts.
// It serves the side that fetches and the node alike, and has no network of its own:
// signatures come from a [SignatureStore].
package trust

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Options are the options of [Load].
type Options struct {
	// Revocation is nil where there is no network. Nobody is then asked.
	Revocation *Revocation
	Logger     *slog.Logger
}

func (o Options) logger() *slog.Logger { return cmp.Or(o.Logger, slog.New(slog.DiscardHandler)) }

// Revocation is the way to ask whether a Notation signature or its certificates were revoked.
type Revocation struct {
	HTTP *http.Client
	// AWS returns the settings with which to call AWS Signer.
	AWS func(ctx context.Context, region string) (aws.Config, error)
}

// Policy is a list of rules, with the keys and certificates that they name.
type Policy struct {
	rules  []rule
	logger *slog.Logger
}

type rule struct {
	pattern image.Pattern
	// verifier is nil if the rule asks for no signature.
	verifier verifier
	// signatureRepository is the rule's signature_repository. It may be empty.
	signatureRepository string
}

// alike reports whether the rule asks the same of two repositories. A Notation trust policy has scopes of its own.
func (r *rule) alike(a, b string) bool {
	n, isNotation := r.verifier.(*notary)
	return !isNotation || n.statementName(a) == n.statementName(b)
}

// Load reads the files that rules name. The rules must be valid, as package spec leaves them.
func Load(rules []spec.TrustRule, opts Options) (*Policy, error) {
	policy := &Policy{logger: opts.logger()}
	var errs []error
	for _, stated := range rules {
		loaded, err := loadRule(stated, opts)
		if err != nil {
			errs = append(errs, fmt.Errorf("trust rule %q: %w", stated.Match, err))
		}
		policy.rules = append(policy.rules, loaded)
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return policy, nil
}

func loadRule(stated spec.TrustRule, opts Options) (rule, error) {
	pattern, err := image.ParsePattern(stated.Match)
	if err != nil {
		return rule{}, err
	}
	loaded := rule{pattern: pattern, signatureRepository: stated.SignatureRepository}
	switch {
	case len(stated.CosignKeys) > 0:
		loaded.verifier, err = loadKeys(stated.CosignKeys)
	case stated.Keyless != nil:
		loaded.verifier, err = loadKeyless(*stated.Keyless)
	case stated.Notation != nil:
		loaded.verifier, err = loadNotation(*stated.Notation, opts)
	case !stated.Unsigned:
		err = errors.New("it names no signer")
	}
	return loaded, err
}

// demand is a rule that an image must meet, and the repository that brought the image under it.
type demand struct {
	rule       *rule
	repository string
}

// demands returns the rules that an image must meet. Pods find an image by its names, and what a bundle
// says of its source is not signed. So each name is held to its own rule, and an alias cannot carry
// an image past it.
func (p *Policy) demands(entry bundle.Image) ([]demand, error) {
	own, aliases := repositories(entry)
	var demands []demand
	add := func(repository string) {
		matched := p.match(repository)
		known := slices.ContainsFunc(demands, func(d demand) bool { return d.rule == matched && matched.alike(d.repository, repository) })
		if matched != nil && !known {
			demands = append(demands, demand{matched, repository})
		}
	}
	for _, repository := range own {
		add(repository)
	}
	if len(demands) == 0 {
		return nil, fmt.Errorf("no trust rule matches %s: add one, with `unsigned: true` if it need not be signed", strings.Join(own, " or "))
	}
	for _, repository := range aliases {
		if p.governs(entry, repository) {
			add(repository)
		}
	}
	return demands, nil
}

// governs reports whether an alias is held to its rule. Every pause image gets a name under localhost/,
// wherever it is from, so there only a rule for localhost/ itself counts.
func (p *Policy) governs(entry bundle.Image, alias string) bool {
	if !isLocalPauseName(entry, alias) {
		return true
	}
	matched := p.match(alias)
	return matched != nil && strings.HasPrefix(matched.pattern.String(), "localhost/")
}

func isLocalPauseName(entry bundle.Image, repository string) bool {
	return entry.Pause && strings.HasPrefix(spec.DefaultPauseName, repository+":")
}

func (p *Policy) match(repository string) *rule {
	for i := range p.rules {
		if p.rules[i].pattern.Matches(repository) {
			return &p.rules[i]
		}
	}
	return nil
}

// repositories returns where an image is from, and the other repositories that it has names in.
// An image from a file is from wherever its names say.
func repositories(entry bundle.Image) (own, aliases []string) {
	var named []string
	for _, name := range entry.Names {
		parsed, err := image.ParseName(name)
		if err == nil {
			named = append(named, parsed.Repository)
		}
	}
	slices.Sort(named)
	named = slices.Compact(named)

	source, err := image.ParseSource(entry.Source)
	if err == nil && slices.Contains(named, source.Repository) {
		return []string{source.Repository}, named
	}
	own = slices.DeleteFunc(slices.Clone(named), func(repository string) bool { return isLocalPauseName(entry, repository) })
	if len(own) == 0 {
		return named, nil
	}
	return own, named
}
