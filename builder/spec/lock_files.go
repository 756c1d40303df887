package spec

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// This file decides which lock belongs to which spec. A folder with one spec has prebake.lock.
// In a folder with several, each spec has a lock of its own name: gpu.yaml has gpu.lock.

var errNoLock = failure.NotFound.Mark(errors.New("a lock is required, and there is none: run `prebake lock`, and keep its file beside the spec"))

// lockPlace is where a request's lock is, or would be.
type lockPlace struct {
	// read is empty if there is no place for a lock.
	read string
	// shared means that the request names only some of the lock's sources.
	shared bool
}

func (r *reader) findLock(in Input) lockPlace {
	place := lockPlace{read: in.LockFile}
	isWholeSpec := r.top != nil && !r.skipsImages
	switch {
	case place.read != "":
	case isWholeSpec:
		place.read = lockToRead(r.top.name)
	case in.Discover:
		place.read = lockOfLists(in.ImagesFrom)
	}
	if !isWholeSpec && in.Discover {
		namesSingleImages := len(in.Images) > 0 && !in.namesLists()
		belongsToSpec := filepath.Base(place.read) == DefaultLockFile && hasDefaultSpec(filepath.Dir(place.read))
		place.shared = namesSingleImages || belongsToSpec
	}
	return place
}

// lockOfLists returns the working folder's lock or, if there is none, a lock that lies beside one of the lists.
func lockOfLists(lists []string) string {
	for _, name := range append([]string{DefaultLockFile}, lists...) {
		if lock := lockBeside(name); exists(lock) {
			return lock
		}
	}
	return DefaultLockFile
}

func lockBeside(name string) string { return filepath.Join(filepath.Dir(name), DefaultLockFile) }

func hasDefaultSpec(dir string) bool {
	return exists(filepath.Join(dir, DefaultFile)) || exists(filepath.Join(dir, otherDefaultFile))
}

// namedLock returns the lock that has the name of a spec file.
func namedLock(specFile string) string {
	stem := strings.TrimSuffix(specFile, filepath.Ext(specFile))
	if yaml := stem + ".yaml"; yaml != specFile && exists(yaml) {
		stem = specFile // gpu.yml must not share the lock of gpu.yaml
	}
	return filepath.Clean(stem + ".lock")
}

// lockToRead returns the lock that a spec file obeys. If prebake.lock is another spec's, it will not fit, and is refused.
func lockToRead(specFile string) string {
	if lock := namedLock(specFile); exists(lock) {
		return lock
	}
	return lockBeside(specFile)
}

// lockToWrite returns current, the lock that a spec file obeys, unless another spec may depend on that lock.
func lockToWrite(specFile, current string) string {
	own := namedLock(specFile)
	if own == current || specFile == input.Stdin {
		return current
	}
	entries, _ := os.ReadDir(filepath.Dir(specFile)) // a folder that cannot be listed shows no other spec
	for _, entry := range entries {
		other := filepath.Join(filepath.Dir(specFile), entry.Name())
		if !sameFile(other, specFile) && namesImagesToBake(other) {
			return own
		}
	}
	return current
}

// namesImagesToBake reports whether a file is a spec, and not just trust rules or some other YAML.
func namesImagesToBake(name string) bool {
	if base := filepath.Base(name); base == DefaultFile || base == otherDefaultFile {
		return true
	}
	info, err := os.Stat(name)
	if ext := filepath.Ext(name); ext != ".yaml" && ext != ".yml" || err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := input.Read(name, nil, maxFileSize)
	if err != nil {
		return false
	}
	keys, _ := decodeFile[specKeys](file, "spec", new(input.Problems))
	return keys.namesImages() || len(keys.Include) > 0
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// includedLock is the lock of an included spec.
type includedLock struct {
	file string
	lock *Lock
	// sources are those of the included spec and of the specs that it includes, in full.
	sources []image.Source
	// isOwn means that the lock was written for that spec, and so must list all of its sources.
	// Otherwise the spec is a part of the spec that has the lock.
	isOwn bool
}

// readIncludedLocks adds the lock of each included spec to the draft.
func (r *reader) readIncludedLocks() {
	for _, included := range r.specs {
		file := lockToRead(included.name)
		if included == r.top || !included.bakesAnything() || !exists(file) {
			continue
		}
		if sameFile(file, r.draft.lockFile) || sameFile(file, namedLock(r.top.name)) {
			continue
		}
		found := includedLock{file: file, lock: r.readLock(file), sources: r.sourcesOf(included), isOwn: file == namedLock(included.name)}
		// In the including spec's own folder, prebake.lock may be that of a third spec which includes the same file.
		isNeighbour := sameFile(filepath.Dir(included.name), filepath.Dir(r.top.name))
		if found.lock != nil && (found.isOwn || !isNeighbour || found.listsNothingElse()) {
			r.logger.Info(fmt.Sprintf("using the digests in %s for the images of %s", file, included.name))
			r.draft.includedLocks = append(r.draft.includedLocks, found)
		}
	}
}

// sourcesOf returns the images of a spec file and of the files that it includes.
func (r *reader) sourcesOf(file *specFile) []image.Source {
	parts := file.withIncludes()
	var sources []image.Source
	for _, entry := range r.draft.images {
		if source, err := image.ParseSource(entry.source.Value); err == nil && slices.Contains(parts, entry.spec) {
			sources = append(sources, source)
		}
	}
	return sources
}

// key returns what the lock calls a source.
func (l includedLock) key(source string) string { return Spec{LockFile: l.file}.LockKey(source) }

// listsNothingElse reports whether the lock has only the included spec's images and a pause image.
func (l includedLock) listsNothingElse() bool {
	others := l.lock.digests()
	for _, source := range l.sources {
		delete(others, l.key(source.String()))
	}
	return len(others) <= 1
}

// includedDigests returns the digests that the locks of included specs decide for the sources of s, or nil.
func (c checker) includedDigests(s Spec, locks []includedLock) *Lock {
	decided := map[string]Locked{}
	decidedBy := map[string]string{}
	for _, included := range locks {
		digests := included.lock.digests()
		decide := func(source string) bool {
			entry := Locked{Source: s.LockKey(source), Digest: digests[included.key(source)]}
			if entry.Digest == "" {
				return false
			}
			if earlier, found := decided[entry.Source]; found && earlier != entry {
				c.problems.Addf(input.Place{File: included.file}, "it locks %q at %s, and %s locks it at %s: run `prebake lock` for both of their specs",
					source, entry.Digest, decidedBy[entry.Source], earlier.Digest)
			}
			decided[entry.Source] = entry
			decidedBy[entry.Source] = included.file
			return true
		}
		decide(s.Pause.Source)
		for _, source := range included.sources {
			if !decide(source.String()) && source.Digest == "" && included.isOwn {
				c.problems.Addf(input.Place{File: included.file}, "it does not fit its spec, as it lacks %q: run `prebake lock` for that spec first", source)
			}
		}
	}
	if len(decided) == 0 {
		return nil
	}
	lock := &Lock{}
	for _, entry := range decided {
		lock.Images = append(lock.Images, entry)
	}
	slices.SortFunc(lock.Images, compareLocked)
	return lock
}
