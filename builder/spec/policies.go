package spec

import (
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// policies returns the trust rules of a spec file and of the files that it includes. The rules of each file are one
// policy, and an image must pass every policy. So an included file can only make the result stricter.
//
// An image must match a rule of the outermost file that has rules. The files which that file includes judge only
// the images that their rules match, since a base cannot know the images that are added to it. f may be nil.
func (f *specFile) policies() []draftRule {
	outermost := f.outermostWithRules(map[*specFile]bool{})
	var rules []draftRule
	number := 0
	for _, file := range f.withIncludes() {
		if len(file.rules) == 0 {
			continue
		}
		policy := slices.Clone(file.rules)
		if !slices.Contains(outermost, file) && !matchesEverything(policy) {
			policy = append(policy, draftRule{TrustRule: TrustRule{Match: "**", Unsigned: true}})
		}
		for i := range policy {
			policy[i].Policy = number
		}
		rules = append(rules, policy...)
		number++
	}
	return rules
}

// outermostWithRules returns the files that have rules and can be reached from f without passing another such file.
func (f *specFile) outermostWithRules(seen map[*specFile]bool) []*specFile {
	if f == nil || seen[f] {
		return nil
	}
	seen[f] = true
	if len(f.rules) > 0 {
		return []*specFile{f}
	}
	var found []*specFile
	for _, included := range f.includes {
		found = append(found, included.outermostWithRules(seen)...)
	}
	return found
}

func matchesEverything(rules []draftRule) bool {
	var patterns image.Patterns
	for _, rule := range rules {
		if pattern, err := image.ParsePattern(rule.Match); err == nil { // checker.trust reports a bad pattern
			patterns = append(patterns, pattern)
		}
	}
	everything, _ := image.ParsePattern("**")
	return patterns.Cover(everything)
}

// Policies splits rules by their [TrustRule.Policy], and keeps their order.
func Policies(rules []TrustRule) [][]TrustRule {
	var policies [][]TrustRule
	place := map[int]int{}
	for _, rule := range rules {
		if _, seen := place[rule.Policy]; !seen {
			place[rule.Policy] = len(policies)
			policies = append(policies, nil)
		}
		policies[place[rule.Policy]] = append(policies[place[rule.Policy]], rule)
	}
	return policies
}
