// Package trust decides whether an image was signed by a signer that a policy trusts. It is used both while fetching and on the
// node. It does not download signatures itself: they come from a [SignatureStore].
package trust

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Options are the options of [Load].
type Options struct {
	// Revocation is nil where there is no network. Revocation is then not checked.
	Revocation *Revocation
	Logger     *slog.Logger
}

func (o Options) logger() *slog.Logger { return cmp.Or(o.Logger, slog.New(slog.DiscardHandler)) }

// Revocation holds the clients that check whether a Notation signature or its certificates were revoked.
type Revocation struct {
	HTTP *http.Client
	// AWS returns the settings with which to call AWS Signer.
	AWS func(ctx context.Context, region string) (aws.Config, error)
}

// Policy holds lists of rules, with the keys and certificates that they name. An image must pass every list.
type Policy struct {
	lists  []ruleList
	logger *slog.Logger
}

type rule struct {
	pattern image.Pattern
	// verifier is nil if the rule asks for no signature.
	verifier verifier
	// signatureRepository is the rule's signature_repository. It may be empty.
	signatureRepository string
}

// Load reads the files that the rules name. The rules must already have been validated by package spec.
func Load(rules []spec.TrustRule, opts Options) (*Policy, error) {
	policy := &Policy{logger: opts.logger()}
	var errs []error
	for _, list := range spec.Policies(rules) {
		var loadedList ruleList
		for _, stated := range list {
			loaded, err := loadRule(stated, opts)
			if err != nil {
				errs = append(errs, fmt.Errorf("trust rule %q: %w", stated.Match, err))
			}
			loadedList = append(loadedList, loaded)
		}
		policy.lists = append(policy.lists, loadedList)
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
