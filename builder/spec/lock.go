package spec

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	"go.yaml.in/yaml/v3"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/outfile"
)

// Lock fixes what each source of a spec means. The digest of an index covers all its platforms,
// so one lock serves them all.
type Lock struct {
	Images []Locked `yaml:"images"`
}

// Locked is the digest of one source.
type Locked struct {
	// Source is as [Spec.LockKey] gives it.
	Source string `yaml:"source"`
	Digest string `yaml:"digest"`
}

// Change is a difference between two locks.
type Change struct {
	Source string `json:"source"`
	// From is empty for a source that was added, and To for one that was removed.
	From string `json:"from"`
	To   string `json:"to"`
}

// ReadLock reads a lock file.
func ReadLock(name string) (*Lock, error) {
	var ps problems
	lock := ps.readLock(name)
	if err := ps.err(); err != nil {
		return nil, err
	}
	return lock, nil
}

func (ps *problems) readLock(name string) *Lock {
	file, text, ok := ps.readText(name, nil)
	if !ok {
		return nil
	}
	r := reader{ps, file}
	doc, ok := r.document(text, "lock")
	if !ok {
		return nil
	}
	lock := &Lock{}
	r.mapping(doc, "the lock", fields{
		"version": func(string, *yaml.Node) {},
		"images": func(_ string, n *yaml.Node) {
			for _, item := range items(n) {
				var entry Locked
				r.mapping(item, "a locked image", fields{"source": r.textTo(&entry.Source, nil), "digest": r.textTo(&entry.Digest, nil)})
				if entry.Source == "" || digest.Digest(entry.Digest).Validate() != nil {
					r.failf(r.at(item), "a locked image needs a source and a whole digest: run `prebake lock` again")
				} else if lock.Digest(entry.Source) != "" {
					r.failf(r.at(item), "%q is locked twice: run `prebake lock` again", entry.Source)
				}
				lock.Images = append(lock.Images, entry)
			}
		},
	})
	return lock
}

// Digest returns the digest that l holds for a source, or "". A nil lock holds none.
func (l *Lock) Digest(source string) string {
	for _, entry := range l.entries() {
		if entry.Source == source {
			return entry.Digest
		}
	}
	return ""
}

func (l *Lock) entries() []Locked {
	if l == nil {
		return nil
	}
	return l.Images
}

// Marshal returns l as a lock file. The same entries give the same bytes, in whatever order they are.
func (l *Lock) Marshal() ([]byte, error) {
	sorted := slices.SortedFunc(slices.Values(l.entries()), func(a, b Locked) int { return cmp.Compare(a.Source, b.Source) })
	return marshal("# Written by `prebake lock`. Keep it in version control.\n", struct {
		Version int `yaml:"version"`
		Lock    `yaml:",inline"`
	}{version, Lock{Images: slices.Compact(sorted)}})
}

// Save writes l to a file, whole or not at all.
func (l *Lock) Save(name string) error {
	data, err := l.Marshal()
	if err != nil {
		return err
	}
	f, err := outfile.Create(name)
	if err != nil {
		return err
	}
	defer f.Discard()
	if _, err := f.Write(data); err != nil {
		return err
	}
	return f.Commit()
}

// Changes returns what differs from l to newer, sorted by source. Either may be nil.
func (l *Lock) Changes(newer *Lock) []Change {
	var sources []string
	for _, entry := range slices.Concat(l.entries(), newer.entries()) {
		sources = append(sources, entry.Source)
	}
	changes := []Change{}
	for _, source := range set(sources) {
		if c := (Change{source, l.Digest(source), newer.Digest(source)}); c.From != c.To {
			changes = append(changes, c)
		}
	}
	return changes
}

// LockKey returns what a lock calls one of the sources of s. That is the source itself, except that
// a path starts at the folder of LockFile, so that the lock holds in every checkout.
func (s Spec) LockKey(imageSource string) string {
	src, err := image.ParseSource(imageSource)
	if err != nil || !src.Local() {
		return imageSource
	}
	dir, _ := filepath.Abs(filepath.Dir(s.LockFile)) // a failure leaves the path as it is, below
	path, _ := filepath.Abs(src.Path)
	if rel, err := filepath.Rel(dir, path); err == nil {
		src.Path = filepath.ToSlash(rel)
	}
	return src.String()
}

// checkLock holds the lock to the sources of s, and to no others. A source with a digest needs no entry,
// and stands for the entry of its tag if they agree.
func (d *draft) checkLock(s Spec) {
	at := place{file: cmp.Or(s.LockFile, "the lock")}
	const remedy = "run `prebake lock` to bring it up to date"
	used := map[string]bool{}
	for _, entry := range append([]Image{{Source: s.Pause.Source}}, s.Images...) {
		key := s.LockKey(entry.Source)
		src, err := image.ParseSource(entry.Source)
		if err != nil || used[key] {
			continue // an adopted pause has no source
		}
		used[key] = true
		if src.Digest == "" && s.Lock.Digest(key) == "" {
			d.failf(at, "it does not fit the spec, as it lacks %q: %s", key, remedy)
		} else if src.Digest != "" && s.Lock.Digest(src.Tagged()) == src.Digest.String() {
			used[src.Tagged()] = true
		}
	}
	for _, entry := range s.Lock.Images {
		if !used[entry.Source] {
			d.failf(at, "it does not fit the spec, which no longer has %q: %s", entry.Source, remedy)
		} else if digest.Digest(entry.Digest).Validate() != nil {
			d.failf(at, "the digest of %q is not valid: %s", entry.Source, remedy)
		}
	}
}
