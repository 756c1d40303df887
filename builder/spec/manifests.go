package spec

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Use is a place where a Kubernetes manifest names an image.
type Use struct {
	// Image is the name in full.
	Image string `json:"image"`
	File  string `json:"file"`
	Line  int    `json:"line"`
	// Object is the kind and name, as in "Deployment/web".
	Object string `json:"object"`
	// Container is the name of the container, or of the image volume.
	Container string `json:"container"`
	// PullPolicy is the one that takes effect. With "Always" the pod needs its registry, baked or not.
	PullPolicy string `json:"pull_policy"`
}

// ScanManifests finds the images of every pod template in Kubernetes manifests, in YAML or JSON, whatever
// kind of object holds it. A name may be a folder, or "-" for stdin. The error lists every mistake.
func ScanManifests(stdin io.Reader, names ...string) ([]Use, error) {
	s := scanner{uses: []Use{}}
	for _, name := range names {
		for _, name := range s.manifestFiles(name) {
			if file, text, ok := s.readText(name, stdin); ok {
				s.scan(file, text)
			}
		}
	}
	return s.uses, s.err()
}

type scanner struct {
	problems
	uses []Use
	file string
	// seen keeps aliases from making the walk endless or exponential.
	seen map[*yaml.Node]bool
}

func (s *scanner) manifestFiles(name string) []string {
	if info, err := os.Stat(name); name == "-" || err != nil || !info.IsDir() {
		return []string{name}
	}
	var files []string
	err := fs.WalkDir(os.DirFS(name), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
			files = append(files, filepath.Join(name, path))
		}
		return err
	})
	if err != nil {
		s.fail(place{file: name}, err)
	}
	return files
}

func (s *scanner) scan(file, text string) {
	s.file, s.seen = file, map[*yaml.Node]bool{}
	docs, _ := reader{&s.problems, file}.documents(text)
	for _, doc := range docs {
		if doc.Kind == yaml.ScalarNode {
			s.failf(place{file, doc.Line}, "this is plain text, not a Kubernetes object")
		}
		s.walk(doc, "")
	}
}

func (s *scanner) walk(n *yaml.Node, object string) {
	if n.Kind == yaml.ScalarNode || s.seen[n] {
		return
	}
	s.seen[n] = true
	if n.Kind == yaml.SequenceNode {
		for _, item := range items(n) {
			s.walk(item, object)
		}
		return
	}
	kind := scalar(n, "kind")
	if kind == "CustomResourceDefinition" {
		return
	}
	if metadata := child(n, "metadata"); kind != "" && metadata != nil && scalar(metadata, "name") != "" {
		object = kind + "/" + scalar(metadata, "name")
	}
	taken := map[string]bool{}
	for _, p := range pairs(n) {
		if p.merged && taken[p.key.Value] {
			continue
		}
		taken[p.key.Value] = true
		switch p.key.Value {
		case "status":
			if kind != "" {
				continue
			}
		case "containers", "initContainers", "ephemeralContainers":
			for _, container := range items(p.value) {
				s.found(container, "image", "imagePullPolicy", Use{Object: object, Container: scalar(container, "name")})
			}
		case "volumes":
			for _, volume := range items(p.value) {
				if image := child(volume, "image"); image != nil {
					s.found(image, "reference", "pullPolicy", Use{Object: object, Container: scalar(volume, "name")})
				}
			}
		}
		s.walk(p.value, object)
	}
}

func (s *scanner) found(n *yaml.Node, imageKey, policyKey string, use Use) {
	value := child(n, imageKey)
	switch {
	case value == nil:
		return // a patch, or a template that an operator completes
	case value.Kind == yaml.MappingNode && len(value.Content) > 0 && value.Content[0].Kind == yaml.MappingNode:
		s.failf(place{s.file, value.Line}, "the image is a {{ template }}: render it first, as with `helm template`")
		return
	case strings.TrimSpace(value.Value) == "":
		return
	}
	src, err := image.ParseName(strings.TrimSpace(value.Value))
	if err != nil {
		s.fail(place{s.file, value.Line}, err)
		return
	}
	byDefault := "IfNotPresent"
	if src.Tag == "latest" {
		byDefault = "Always"
	}
	use.Image, use.File, use.Line, use.PullPolicy = src.String(), s.file, value.Line, cmp.Or(scalar(n, policyKey), byDefault)
	s.uses = append(s.uses, use)
}

func scalar(n *yaml.Node, key string) string {
	if value := child(n, key); value != nil {
		return strings.TrimSpace(value.Value)
	}
	return ""
}
