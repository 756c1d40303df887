package spec

import (
	"cmp"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// draft is all that files, flags and settings say, as it was written, with the place of each part.
type draft struct {
	pause draftPause
	// platforms has a list for each file that names some.
	platforms  [][]input.Text
	images     []draftImage
	registries []draftRegistry
	trust      []draftRule
	ignore     []input.Text
	lock       *Lock
	lockFile   string
	// sharesLock lets the lock have entries for other sources.
	sharesLock bool
	// includedLocks are the locks of included specs. includedLock takes their place in a spec that was loaded before.
	includedLocks []includedLock
	includedLock  *Lock
	readFrom      []string
}

// add takes what was not written in a file.
func (d *draft) add(platforms []string, images []Image, registries []Registry) {
	if len(platforms) > 0 {
		d.platforms = [][]input.Text{input.Texts(platforms...)}
	}
	for _, image := range images {
		d.images = append(d.images, draftImageOf(image))
	}
	for _, registry := range registries {
		d.registries = append(d.registries, draftRegistry{Registry: registry, mirrors: input.Texts(registry.Mirrors...)})
	}
}

// checker checks the parts of one draft, and returns each in its normal form.
type checker struct {
	problems *input.Problems
	claims   map[string]claim
}

// check returns the spec that d describes, or every mistake in it, with those that reading it has shown.
func check(d draft, problems *input.Problems) (Spec, error) {
	c := checker{problems: problems, claims: map[string]claim{}}
	s := Spec{
		Pause:      c.pause(d.pause),
		Platforms:  c.agreedPlatforms(d.platforms),
		Images:     c.images(d.images),
		Registries: c.registries(d.registries),
		Trust:      c.trust(d.trust),
		Ignore:     c.ignore(d.ignore),
		Lock:       d.lock,
		LockFile:   d.lockFile,
		ReadFrom:   union(d.readFrom),
	}
	s.IncludedLock = cmp.Or(c.includedDigests(s, d.includedLocks), d.includedLock)
	// A source that could not be read would only show again as a misfit.
	if problems.Count() == 0 && s.Lock != nil {
		s.Lock = c.lock(s, d.sharesLock)
	}
	if err := problems.Err(); err != nil {
		return Spec{}, err
	}
	return s, nil
}

// union returns the members of lists, sorted, each once.
func union(lists ...[]string) []string {
	all := slices.Concat(lists...)
	if len(all) == 0 {
		return nil
	}
	slices.Sort(all)
	return slices.Compact(all)
}
