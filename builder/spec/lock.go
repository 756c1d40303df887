package spec

import (
	"cmp"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/outfile"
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

// lockKeys is a lock file.
type lockKeys struct {
	Version input.Scalar                          `yaml:"version"`
	Images  input.List[input.Mapping[lockedKeys]] `yaml:"images"`
}

func (k lockKeys) formatVersion() input.Scalar { return k.Version }

type lockedKeys struct {
	Source input.Scalar `yaml:"source"`
	Digest input.Scalar `yaml:"digest"`
}

// ReadLock reads a lock file.
func ReadLock(name string) (*Lock, error) {
	if err := checkLink(name); err != nil {
		return nil, err
	}
	file, err := input.Read(name, nil, maxFileSize)
	if err != nil {
		return nil, err
	}
	return parseLock(file)
}

// ParseLock reads a lock from r. Errors call it name.
func ParseLock(name string, r io.Reader) (*Lock, error) {
	file, err := input.ReadFrom(name, r, maxFileSize)
	if err != nil {
		return nil, err
	}
	return parseLock(file)
}

func parseLock(file input.File) (*Lock, error) {
	problems := new(input.Problems)
	lock := decodeLock(file, problems)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	return lock, nil
}

func (r *reader) readLock(name string) *Lock {
	if name == input.Stdin {
		r.problems.Addf(input.Place{}, "a lock cannot come from standard input: name a file")
		return nil
	}
	file, ok := r.read(input.Text{Value: name})
	if !ok {
		return nil
	}
	return decodeLock(file, r.problems)
}

func decodeLock(file input.File, problems *input.Problems) *Lock {
	keys, ok := decodeFile[lockKeys](file, "lock", problems)
	if !ok {
		return nil
	}
	lock := &Lock{}
	seen := map[string]bool{}
	for _, written := range keys.Images {
		fields, _ := written.Open(file, "a locked image", problems)
		entry := Locked{Source: fields.Source.String(), Digest: fields.Digest.String()}
		at := file.At(written.Line())
		if entry.Source == "" || digest.Digest(entry.Digest).Validate() != nil {
			problems.Addf(at, "a locked image needs a source and a whole digest: run `prebake lock` again")
		} else if seen[entry.Source] {
			problems.Addf(at, "%q is locked twice: run `prebake lock` again", entry.Source)
		}
		seen[entry.Source] = true
		lock.Images = append(lock.Images, entry)
	}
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

func (l *Lock) digests() map[string]string {
	digests := map[string]string{}
	for _, entry := range l.entries() {
		digests[entry.Source] = entry.Digest
	}
	return digests
}

// Marshal returns l as a lock file. The same entries give the same bytes, in whatever order they are.
func (l *Lock) Marshal() ([]byte, error) {
	sorted := slices.SortedFunc(slices.Values(l.entries()), compareLocked)
	return marshal("# Written by `prebake lock`. Keep it in version control.\n", struct {
		Version int `yaml:"version"`
		Lock    `yaml:",inline"`
	}{version, Lock{Images: slices.Compact(sorted)}})
}

func compareLocked(a, b Locked) int { return cmp.Compare(a.Source, b.Source) }

// Save writes l to a file, whole or not at all.
func (l *Lock) Save(name string) error {
	data, err := l.Marshal()
	if err != nil {
		return err
	}
	return outfile.Write(name, data)
}

// Changes returns what differs from l to newer, sorted by source. Either may be nil.
func (l *Lock) Changes(newer *Lock) []Change {
	from := l.digests()
	to := newer.digests()
	changes := []Change{}
	for _, source := range union(slices.Collect(maps.Keys(from)), slices.Collect(maps.Keys(to))) {
		if from[source] != to[source] {
			changes = append(changes, Change{Source: source, From: from[source], To: to[source]})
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

// LockedDigest returns the digest that the locks fix for one of the sources of s, or "".
func (s Spec) LockedDigest(imageSource string) string {
	key := s.LockKey(imageSource)
	return cmp.Or(s.IncludedLock.Digest(key), s.Lock.Digest(key))
}

// lock checks that the lock lists the sources of s, and no others. A source with a digest needs no entry,
// and stands for the entry of its tag if they agree. A shared lock may have others, and is returned without them.
func (c checker) lock(s Spec, isShared bool) *Lock {
	const remedy = "run `prebake lock` to bring it up to date, with --no-update to move no tag"
	at := input.Place{File: cmp.Or(s.LockFile, "the lock")}
	locked := s.Lock.digests()
	used := map[string]bool{}
	for _, entry := range append([]Image{{Source: s.Pause.Source}}, s.Images...) {
		key := s.LockKey(entry.Source)
		source, err := image.ParseSource(entry.Source)
		if err != nil || used[key] {
			continue // an adopted pause has no source
		}
		used[key] = true
		if source.Digest == "" && locked[key] == "" {
			c.problems.Addf(at, "it does not fit the spec, as it lacks %q: %s", key, remedy)
		}
		if source.Digest != "" && locked[source.Tagged()] == source.Digest.String() {
			used[source.Tagged()] = true
		}
	}
	for _, decided := range s.IncludedLock.entries() {
		if own := locked[decided.Source]; own != "" && own != decided.Digest {
			c.problems.Addf(at, "it locks %q at %s, but the lock of the included spec has %s: %s", decided.Source, own, decided.Digest, remedy)
		}
	}
	hasOthers := false
	for _, entry := range s.Lock.Images {
		switch {
		case !used[entry.Source] && isShared:
			hasOthers = true
		case !used[entry.Source]:
			c.problems.Addf(at, "it does not fit the spec, which no longer has %q: %s", entry.Source, remedy)
		case digest.Digest(entry.Digest).Validate() != nil:
			c.problems.Addf(at, "the digest of %q is not valid: %s", entry.Source, remedy)
		}
	}
	if !hasOthers {
		return s.Lock
	}
	return &Lock{Images: slices.DeleteFunc(slices.Clone(s.Lock.Images), func(entry Locked) bool { return !used[entry.Source] })}
}
