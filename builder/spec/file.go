package spec

import (
	"cmp"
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

func (k specKeys) namesImages() bool {
	return k.Pause.Line() > 0 || len(k.Images)+len(k.ImagesFrom)+len(k.Manifests)+len(k.ManifestsAll) > 0
}

// maxSpecFiles bounds the spec files that make one spec.
const maxSpecFiles = 100

// reader reads files into one draft.
type reader struct {
	draft    *draft
	problems *input.Problems
	stdin    io.Reader
	logger   *slog.Logger
	// skipsImages leaves out the images, lists and manifests that spec files name.
	skipsImages bool
	// specs are the spec files that have been read. A file that is included twice counts once.
	specs []*specFile
	// top is the spec file that includes all the others, or nil.
	top *specFile
	// manifests are those that [reader.readManifests] has yet to read.
	manifests []manifestSource
}

func newReader(stdin io.Reader, logger *slog.Logger) *reader {
	return &reader{draft: new(draft), problems: new(input.Problems), stdin: stdin, logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}
}

// specFile is a spec file under the name by which it was reached.
type specFile struct {
	name     string
	info     fs.FileInfo
	includes []*specFile
	rules    []draftRule
	// namesImages is set if the file itself names a pause image or other images.
	namesImages bool
}

// withIncludes returns f and every file that it includes, directly or not, each once. f may be nil.
func (f *specFile) withIncludes() []*specFile {
	if f == nil {
		return nil
	}
	files := []*specFile{f}
	for i := 0; i < len(files); i++ {
		for _, included := range files[i].includes {
			if !slices.Contains(files, included) {
				files = append(files, included)
			}
		}
	}
	return files
}

func (f *specFile) bakesAnything() bool {
	return slices.ContainsFunc(f.withIncludes(), func(part *specFile) bool { return part.namesImages })
}

// read reads a text file, and records its name. A failure is reported at the line that names the file, if one does.
func (r *reader) read(name input.Text) (input.File, bool) {
	r.record(name.Value)
	if err := checkLink(name.Value); err != nil {
		r.problems.Add(name.At, err)
		return input.File{}, false
	}
	file, err := input.Read(name.Value, r.stdin, maxFileSize)
	if err != nil {
		r.problems.Add(name.At, err)
	}
	return file, err == nil
}

// record adds files to [Spec.ReadFrom]. Standard input may be a file too.
func (r *reader) record(names ...string) {
	for _, name := range names {
		if file, isFile := r.stdin.(*os.File); isFile && name == input.Stdin {
			name = file.Name()
		}
		r.draft.readFrom = append(r.draft.readFrom, name)
	}
}

// readSpecs reads spec files as if the last one included the others.
func (r *reader) readSpecs(names []string) {
	for _, name := range input.Texts(names...) {
		before := len(r.specs)
		file := r.readSpec(name, nil)
		if len(r.specs) == before {
			continue // an earlier file includes it
		}
		if r.top != nil {
			file.includes = append(file.includes, r.top)
		}
		r.top = file
	}
}

// readSpec reads a spec file, which the files of chain include. It returns nil for a file that cannot be included.
func (r *reader) readSpec(name input.Text, chain []*specFile) *specFile {
	info, _ := os.Stat(name.Value) // reading the file reports a failure, and stdin needs no identity
	isSame := func(other *specFile) bool { return os.SameFile(other.info, info) }
	if start := slices.IndexFunc(chain, isSame); start >= 0 {
		var names []string
		for _, link := range chain[start:] {
			names = append(names, link.name)
		}
		r.problems.Addf(name.At, "the includes form a cycle: %s includes %s: drop one of them", strings.Join(names, " includes "), name.Value)
		return nil
	}
	if at := slices.IndexFunc(r.specs, isSame); at >= 0 {
		return r.specs[at]
	}
	if len(r.specs) == maxSpecFiles {
		r.problems.Addf(name.At, "%s is over the limit of %d spec files", name.Value, maxSpecFiles)
		return nil
	}
	current := &specFile{name: name.Value, info: info}
	r.specs = append(r.specs, current)

	file, ok := r.read(name)
	if !ok {
		return current
	}
	keys, ok := decodeFile[specKeys](file, "spec", r.problems)
	if !ok {
		return current
	}
	for _, path := range r.paths(file, keys.Include) {
		if included := r.readSpec(path, append(chain, current)); included != nil {
			current.includes = append(current.includes, included)
		}
	}
	current.rules = r.readRules(file, keys.Trust)
	current.namesImages = keys.namesImages()
	r.addSettings(file, keys)
	if !r.skipsImages {
		r.addImages(current, file, keys)
	}
	return current
}

func (r *reader) addSettings(file input.File, keys specKeys) {
	r.draft.pause.read(file, keys.Pause, r.problems)
	if len(keys.Platforms) > 0 {
		r.draft.platforms = append(r.draft.platforms, input.TextsIn(file, keys.Platforms))
	}
	r.draft.ignore = append(r.draft.ignore, input.TextsIn(file, keys.Ignore)...)
	for _, written := range keys.Registries {
		if entry, ok := readRegistry(file, written, r.problems); ok {
			r.draft.registries = append(r.draft.registries, entry)
		}
	}
}

func (r *reader) addImages(owner *specFile, file input.File, keys specKeys) {
	first := len(r.draft.images)
	for _, written := range keys.Images {
		if entry, ok := readImage(file, written, r.problems); ok {
			r.draft.images = append(r.draft.images, entry)
		}
	}
	for _, list := range r.paths(file, keys.ImagesFrom) {
		r.readList(list)
	}
	for i := first; i < len(r.draft.images); i++ {
		r.draft.images[i].spec = owner
	}
	r.addManifests(owner, r.paths(file, keys.Manifests), r.paths(file, keys.ManifestsAll))
}

// checkNarrowing refuses a spec that limits the platforms of an image which another spec wants for all platforms.
// Only a spec that includes the other may do that.
func (r *reader) checkNarrowing() {
	narrowing := map[image.Source][]draftImage{}
	for _, entry := range r.draft.images {
		if source, err := image.ParseSource(entry.source.Value); err == nil && len(entry.platforms) > 0 {
			narrowing[source] = append(narrowing[source], entry)
		}
	}
	for _, entry := range r.draft.images {
		source, _ := image.ParseSource(entry.source.Value) // the checks report a mistake
		others := narrowing[source]
		mayNarrow := func(other draftImage) bool { return slices.Contains(other.spec.withIncludes(), entry.spec) }
		if len(others) > 0 && !slices.ContainsFunc(others, mayNarrow) {
			r.problems.Addf(entry.source.At, "%s is wanted for all platforms here, but another spec%s limits it to some: list its platforms here too",
				source, others[0].source.At.Aside())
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
