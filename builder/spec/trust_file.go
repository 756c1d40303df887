package spec

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// maxTrustRules bounds the rules of one policy.
const maxTrustRules = 1000

var errNoTrustRule = errors.New(`"trust" has no rule, so it would refuse every image: add one, or drop the key`)

// ruleKeys is one of "trust".
type ruleKeys struct {
	Match      input.Scalar                `yaml:"match"`
	CosignKeys input.List[input.Scalar]    `yaml:"cosign_keys"`
	Keyless    input.Mapping[keylessKeys]  `yaml:"keyless"`
	Notation   input.Mapping[notationKeys] `yaml:"notation"`
	Unsigned   input.Bool                  `yaml:"unsigned"`

	SignatureRepository input.Scalar `yaml:"signature_repository"`
}

type keylessKeys struct {
	Identity       input.Scalar `yaml:"identity"`
	IdentityRegexp input.Scalar `yaml:"identity_regexp"`
	Issuer         input.Scalar `yaml:"issuer"`
	TrustedRoot    input.Scalar `yaml:"trusted_root"`
}

type notationKeys struct {
	TrustPolicy input.Scalar `yaml:"trust_policy"`
	TrustStore  input.Scalar `yaml:"trust_store"`
}

// draftRule is a rule as it was written.
type draftRule struct {
	TrustRule
	at input.Place
}

func draftRulesOf(rules []TrustRule) []draftRule {
	var drafts []draftRule
	for _, rule := range rules {
		drafts = append(drafts, draftRule{TrustRule: rule})
	}
	return drafts
}

// overrideTrust puts what a flag or a setting says in the place of the spec files' rules.
func (r *reader) overrideTrust(file string, cosignKeys []string) {
	if len(r.draft.trust) > 0 && (file != "" || len(cosignKeys) > 0) {
		r.logger.Info("the given key or trust file replaces the trust rules of " + r.top.name)
	}
	switch {
	case file != "" && len(cosignKeys) > 0:
		r.problems.Addf(input.Place{}, "a trust file leaves no use for a cosign key beside it: give the key a rule in %s", file)
	case file != "":
		r.draft.trust = r.readTrustFile(file)
	case len(cosignKeys) > 0:
		r.draft.trust = draftRulesOf([]TrustRule{{Match: "**", CosignKeys: cosignKeys}})
	}
}

// readTrustFile reads a spec file for its trust rules alone.
func (r *reader) readTrustFile(name string) []draftRule {
	before := r.problems.Count()
	own := reader{draft: new(draft), problems: r.problems, stdin: r.stdin, logger: r.logger, skipsImages: true}
	own.readSpecs([]string{name})
	r.record(own.draft.readFrom...)
	rules := own.top.policies()
	if len(rules) == 0 && r.problems.Count() == before {
		r.problems.Addf(input.Place{File: name}, `the trust file has no rule: list them under "trust"`)
	}
	return rules
}

func (r *reader) readRules(file input.File, list input.List[input.Mapping[ruleKeys]]) []draftRule {
	if list != nil && len(list) == 0 {
		r.problems.Add(file.At(0), errNoTrustRule)
	}
	var rules []draftRule
	for _, written := range list {
		if rule, ok := readRule(file, written, r.problems); ok {
			rules = append(rules, rule)
		}
	}
	return rules
}

func readRule(file input.File, written input.Mapping[ruleKeys], problems *input.Problems) (draftRule, bool) {
	keys, ruleOK := written.Open(file, "a trust rule", problems)
	keyless, keylessOK := keys.Keyless.Open(file, "keyless", problems)
	notation, notationOK := keys.Notation.Open(file, "notation", problems)
	path := func(name input.Scalar) string { return pathFrom(filepath.Dir(file.Name), name.String()) }

	rule := TrustRule{Match: keys.Match.String(), Unsigned: keys.Unsigned.IsTrue(), SignatureRepository: keys.SignatureRepository.String()}
	for _, key := range keys.CosignKeys {
		rule.CosignKeys = append(rule.CosignKeys, path(key))
	}
	if keys.Keyless.Line() > 0 {
		rule.Keyless = &Keyless{
			Identity:       keyless.Identity.String(),
			IdentityRegexp: keyless.IdentityRegexp.String(),
			Issuer:         keyless.Issuer.String(),
			TrustedRoot:    path(keyless.TrustedRoot),
		}
	}
	if keys.Notation.Line() > 0 {
		rule.Notation = &Notation{TrustPolicy: path(notation.TrustPolicy), TrustStore: path(notation.TrustStore)}
	}
	return draftRule{TrustRule: rule, at: file.At(written.Line())}, ruleOK && keylessOK && notationOK
}

// trust checks each rule, and that some image can reach it.
func (c checker) trust(drafts []draftRule) []TrustRule {
	if len(drafts) > maxTrustRules {
		c.problems.Addf(drafts[maxTrustRules].at, "there are more trust rules than the limit of %d", maxTrustRules)
		return nil
	}
	var rules []TrustRule
	earlier := map[int]image.Patterns{}
	for _, d := range drafts {
		if d.Match == "" {
			c.problems.Addf(d.at, `this trust rule has no "match": write match: "**" for every image`)
			continue
		}
		pattern, err := image.ParsePattern(d.Match)
		if err != nil {
			c.problems.Add(d.at, err)
			continue
		}
		d.Match = pattern.String()
		for _, mistake := range ruleMistakes(d.TrustRule) {
			c.problems.Addf(d.at, "trust rule %q: %s", d.Match, mistake)
		}
		if earlier[d.Policy].Cover(pattern) {
			c.problems.Addf(d.at, "trust rule %q would never apply, since the rules above it match all of its images first: move it up, or drop it", d.Match)
		}
		earlier[d.Policy] = append(earlier[d.Policy], pattern)
		rules = append(rules, d.TrustRule)
	}
	return rules
}

func ruleMistakes(r TrustRule) []string {
	var mistakes []string
	kinds := 0
	for _, stated := range []bool{len(r.CosignKeys) > 0, r.Keyless != nil, r.Notation != nil, r.Unsigned} {
		if stated {
			kinds++
		}
	}
	if kinds != 1 {
		mistakes = append(mistakes, "it needs exactly one of cosign_keys, keyless, notation and `unsigned: true`")
	}
	if slices.Contains(r.CosignKeys, "") {
		mistakes = append(mistakes, "the file name of a cosign key is empty")
	}
	mistakes = append(mistakes, contentMistakes(r.files()...)...)
	if r.SignatureRepository != "" {
		if _, err := image.ParseRepository(r.SignatureRepository); err != nil {
			mistakes = append(mistakes, "signature_repository: "+err.Error())
		}
		if r.Notation != nil || r.Unsigned {
			mistakes = append(mistakes, "signature_repository is only for cosign_keys and keyless")
		}
	}
	if r.Keyless != nil {
		mistakes = append(mistakes, keylessMistakes(*r.Keyless)...)
	}
	if n := r.Notation; n != nil && slices.Contains([]string{n.TrustPolicy, n.TrustStore}, "") {
		mistakes = append(mistakes, "notation needs trust_policy and trust_store")
	}
	return mistakes
}

func keylessMistakes(k Keyless) []string {
	var mistakes []string
	if (k.Identity == "") == (k.IdentityRegexp == "") {
		mistakes = append(mistakes, "keyless needs exactly one of identity and identity_regexp")
	}
	if _, err := regexp.Compile(k.IdentityRegexp); err != nil {
		mistakes = append(mistakes, "identity_regexp: "+err.Error())
	}
	if k.Issuer == "" {
		mistakes = append(mistakes, "keyless needs an issuer, such as https://accounts.google.com")
	}
	if k.TrustedRoot == "" {
		mistakes = append(mistakes, "keyless needs a trusted_root, which is Sigstore's trusted_root.json")
	}
	return mistakes
}
