package spec

import (
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Files returns every file and folder that s was read from or refers to: spec files, lists, manifests, locks,
// local images, certificates and keys. No output may replace one of them.
func (s Spec) Files() []string {
	files := slices.Clone(s.ReadFrom)
	if s.Lock != nil {
		files = append(files, s.LockFile)
	}
	for _, entry := range append([]Image{{Source: s.Pause.Source}}, s.Images...) {
		if source, err := image.ParseSource(entry.Source); err == nil && source.Local() {
			files = append(files, source.Path)
		}
	}
	for _, registry := range s.Registries {
		files = append(files, registry.CAFile, registry.CertFile, registry.KeyFile)
	}
	for _, rule := range s.Trust {
		files = append(files, rule.files()...)
	}
	return slices.DeleteFunc(union(files), func(name string) bool { return name == "" })
}

func (r TrustRule) files() []string {
	files := slices.Clone(r.CosignKeys)
	if r.Keyless != nil {
		files = append(files, r.Keyless.TrustedRoot)
	}
	if r.Notation != nil {
		files = append(files, r.Notation.TrustPolicy, r.Notation.TrustStore)
	}
	return files
}

// contentMistakes refuses the content of a key or a certificate in the place of its path, and does not quote it.
func contentMistakes(paths ...string) []string {
	if slices.ContainsFunc(paths, func(path string) bool { return strings.Contains(path, "-----BEGIN") }) {
		return []string{"a key or certificate was given where the name of its file belongs: give the path, and in Packer drop file()"}
	}
	return nil
}
