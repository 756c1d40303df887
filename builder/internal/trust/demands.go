package trust

import (
	"fmt"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// pauseRepository is the repository whose rule every pause image must meet, under whatever name a node gets it.
const pauseRepository = "localhost/kubernetes/pause"

// ruleList is the rules of one file. The first rule that matches a repository decides.
type ruleList []rule

// demand is a rule that an image must meet, and the repository that brought the image under it.
type demand struct {
	rule       *rule
	repository string
}

// demands returns the rules, from all lists, that an image must meet.
func (p *Policy) demands(entry bundle.Image) ([]demand, error) {
	own, aliases := repositories(entry)
	var all []demand
	for _, list := range p.lists {
		demands := list.demands(nil, own)
		if len(demands) == 0 {
			return nil, p.noRuleError(own)
		}
		// Pods find an image by any of its names, so an alias must not carry an image past the alias's own rule.
		demands = list.demands(demands, aliases)
		if entry.Pause && list.hasPauseRule() {
			demands = list.demands(demands, []string{pauseRepository})
		}
		all = append(all, demands...)
	}
	return all, nil
}

func (p *Policy) noRuleError(repositories []string) error {
	err := fmt.Errorf("no trust rule matches %s: add one, with `unsigned: true` if it need not be signed", strings.Join(repositories, " or "))
	if len(p.lists) > 1 {
		return fmt.Errorf("%w. The rule belongs in the including spec, since an included file cannot admit an image by itself", err)
	}
	return err
}

// demands adds the rule of each repository to known, unless known already demands the same.
func (l ruleList) demands(known []demand, repositories []string) []demand {
	for _, repository := range repositories {
		matched := l.match(repository)
		isSame := func(d demand) bool { return d.rule == matched && matched.treatsAlike(d.repository, repository) }
		if matched != nil && !slices.ContainsFunc(known, isSame) {
			known = append(known, demand{matched, repository})
		}
	}
	return known
}

func (l ruleList) match(repository string) *rule {
	for i := range l {
		if l[i].pattern.Matches(repository) {
			return &l[i]
		}
	}
	return nil
}

// hasPauseRule reports whether the rule that matches [pauseRepository] was written for it. A catch-all such as "**"
// was not, and would otherwise overrule the rule for the repository that the pause image comes from.
func (l ruleList) hasPauseRule() bool {
	matched := l.match(pauseRepository)
	return matched != nil && (strings.HasPrefix(matched.pattern.String(), "localhost/") || !matched.pattern.Matches("localhost/any/other"))
}

// treatsAlike reports whether the rule demands the same of two repositories. A Notation trust policy has scopes of its own.
func (r *rule) treatsAlike(a, b string) bool {
	n, isNotation := r.verifier.(*notary)
	return !isNotation || n.statementName(a) == n.statementName(b)
}

// repositories returns the repositories that an image comes from, and the repositories of its aliases. An image from a file counts
// as coming from every repository that it has a name in.
func repositories(entry bundle.Image) (own, aliases []string) {
	var named []string
	for _, name := range entry.Names {
		if parsed, err := image.ParseName(name); err == nil {
			named = append(named, parsed.Repository)
		}
	}
	slices.Sort(named)
	named = slices.Compact(named)
	if entry.Pause && len(named) > 1 {
		aliases = slices.DeleteFunc(slices.Clone(named), func(repository string) bool { return repository == pauseRepository })
	} else {
		aliases = named
	}

	if source, err := image.ParseSource(entry.Source); err == nil && slices.Contains(named, source.Repository) {
		return []string{source.Repository}, aliases
	}
	return aliases, nil
}
