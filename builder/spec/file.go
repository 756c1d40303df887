package spec

import (
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// specKeys is a spec file.
type specKeys struct {
	Version      input.Scalar                            `yaml:"version"`
	Include      input.List[input.Scalar]                `yaml:"include"`
	Pause        input.Mapping[pauseKeys]                `yaml:"pause"`
	Platforms    input.List[input.Scalar]                `yaml:"platforms"`
	Images       input.List[input.Mapping[imageKeys]]    `yaml:"images"`
	ImagesFrom   input.List[input.Scalar]                `yaml:"images_from"`
	Manifests    input.List[input.Scalar]                `yaml:"manifests"`
	ManifestsAll input.List[input.Scalar]                `yaml:"manifests_all"`
	Ignore       input.List[input.Scalar]                `yaml:"ignore"`
	Registries   input.List[input.Mapping[registryKeys]] `yaml:"registries"`
	Trust        input.List[input.Mapping[ruleKeys]]     `yaml:"trust"`
}

func (k specKeys) formatVersion() input.Scalar { return k.Version }

// maxSpecFiles bounds the spec files that make one spec.
const maxSpecFiles = 100

// reader reads files into one draft.
type reader struct {
	draft    *draft
	problems *input.Problems
	stdin    io.Reader
	// logger may be nil.
	logger *slog.Logger
	// specs are the spec files that have been read. One that two others include counts once.
	specs []specFile
	// manifests are those that [reader.readManifests] has yet to read.
	manifests []manifestSource
}

// specFile is a spec file under the name by which it was reached.
type specFile struct {
	name string
	info fs.FileInfo
}

// read reads a text file. A failure is reported at the line that names the file, if one does.
func (r *reader) read(name input.Text) (input.File, bool) {
	file, err := input.Read(name.Value, r.stdin, maxFileSize)
	if err != nil {
		r.problems.Add(name.At, err)
	}
	return file, err == nil
}

// readSpec reads a spec file, to which the includes of chain have led.
func (r *reader) readSpec(name input.Text, chain []specFile) {
	info, _ := os.Stat(name.Value) // reading it will show why it failed, and stdin needs none
	isSame := func(other specFile) bool { return os.SameFile(other.info, info) }
	if start := slices.IndexFunc(chain, isSame); start >= 0 {
		var names []string
		for _, link := range chain[start:] {
			names = append(names, link.name)
		}
		r.problems.Addf(name.At, "the includes form a cycle: %s includes %s: drop one of them", strings.Join(names, " includes "), name.Value)
		return
	}
	if slices.ContainsFunc(r.specs, isSame) {
		return
	}
	if len(r.specs) == maxSpecFiles {
		r.problems.Addf(name.At, "%s is over the limit of %d spec files", name.Value, maxSpecFiles)
		return
	}
	r.specs = append(r.specs, specFile{name: name.Value, info: info})

	file, ok := r.read(name)
	if !ok {
		return
	}
	keys, ok := decodeFile[specKeys](file, "spec", r.problems)
	if !ok {
		return
	}
	for _, included := range r.paths(file, keys.Include) {
		r.readSpec(included, append(chain, specFile{name: file.Name, info: info}))
	}
	r.addKeys(file, keys)
}

func (r *reader) addKeys(file input.File, keys specKeys) {
	r.draft.pause.read(file, keys.Pause, r.problems)
	if len(keys.Platforms) > 0 {
		r.draft.platforms = append(r.draft.platforms, input.TextsIn(file, keys.Platforms))
	}
	first := len(r.draft.images)
	for _, written := range keys.Images {
		if entry, ok := readImage(file, written, r.problems); ok {
			r.draft.images = append(r.draft.images, entry)
		}
	}
	for _, list := range r.paths(file, keys.ImagesFrom) {
		r.readList(list)
	}
	r.addManifests(file.Name, r.paths(file, keys.Manifests), r.paths(file, keys.ManifestsAll))
	r.draft.ignore = append(r.draft.ignore, input.TextsIn(file, keys.Ignore)...)
	for i := first; i < len(r.draft.images); i++ {
		r.draft.images[i].spec = file.Name
	}
	r.addRules(file, keys.Trust)
	for _, written := range keys.Registries {
		if entry, ok := readRegistry(file, written, r.problems); ok {
			r.draft.registries = append(r.draft.registries, entry)
		}
	}
}

// warnOfNarrowing tells where one spec limits the platforms of an image that another wants for all.
func (r *reader) warnOfNarrowing() {
	if r.logger == nil {
		return
	}
	narrowing := map[image.Source]draftImage{}
	for _, entry := range r.draft.images {
		if source, err := image.ParseSource(entry.source.Value); err == nil && len(entry.platforms) > 0 {
			narrowing[source] = entry
		}
	}
	for _, entry := range r.draft.images {
		source, _ := image.ParseSource(entry.source.Value) // the checks report a mistake
		other, isNarrowed := narrowing[source]
		if isNarrowed && len(entry.platforms) == 0 && entry.spec != other.spec {
			r.logger.Warn(fmt.Sprintf("%s: %s is baked only for the platforms that %s gives it: list its platforms here too, if you need others",
				entry.source.At, source, other.source.At))
		}
	}
}

// paths returns the files that a spec file names, each once.
func (r *reader) paths(file input.File, names []input.Scalar) []input.Text {
	var paths []input.Text
	seen := map[string]bool{}
	for _, name := range input.TextsIn(file, names) {
		if name.Value == "" || name.Value == input.Stdin {
			r.problems.Addf(name.At, "%q names no file: only a flag can ask for standard input", name.Value)
			continue
		}
		name.Value = pathFrom(filepath.Dir(file.Name), name.Value)
		if !seen[name.Value] {
			seen[name.Value] = true
			paths = append(paths, name)
		}
	}
	return paths
}

// sourceFrom makes the path of a local source start at dir. A mistake is left for the checks to report.
func sourceFrom(dir, typed string) string {
	source, err := image.ParseSource(typed)
	if err != nil || !source.Local() {
		return typed
	}
	source.Path = pathFrom(dir, source.Path)
	return source.String()
}

func pathFrom(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}
