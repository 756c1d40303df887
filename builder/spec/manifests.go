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
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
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
			file, err := input.Read(name, stdin, 128<<20)
			if err != nil {
				s.AddProblem(err)
				continue
			}
			s.scan(file)
		}
	}
	return s.uses, s.Err()
}

type scanner struct {
	input.Problems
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
		s.Add(input.Place{File: name}, err)
	}
	return files
}

func (s *scanner) scan(file input.File) {
	s.file, s.seen = file.Name, map[*yaml.Node]bool{}
	for document, err := range new(input.Parser).Documents(file) {
		if err != nil {
			s.AddProblem(err)
			continue
		}
		doc := document.Root
		if doc.Kind == yaml.ScalarNode {
			s.Addf(file.At(doc.Line), "this is plain text, not a Kubernetes object")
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
		s.Addf(input.Place{File: s.file, Line: value.Line}, "the image is a {{ template }}: render it first, as with `helm template`")
		return
	case strings.TrimSpace(value.Value) == "":
		return
	}
	src, err := image.ParseName(strings.TrimSpace(value.Value))
	if err != nil {
		s.Add(input.Place{File: s.file, Line: value.Line}, err)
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

func follow(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

type pair struct {
	key, value *yaml.Node
	// merged is whether it came through "<<", and so yields to an earlier pair.
	merged bool
}

// pairs returns the entries of a mapping: its own, then those that it merges.
func pairs(n *yaml.Node) []pair {
	var all []pair
	seen := map[*yaml.Node]bool{}
	var visit func(m *yaml.Node)
	visit = func(m *yaml.Node) {
		if m.Kind != yaml.MappingNode || seen[m] {
			return
		}
		seen[m] = true
		var merges []*yaml.Node
		for i := 0; i+1 < len(m.Content); i += 2 {
			if key, value := m.Content[i], follow(m.Content[i+1]); key.ShortTag() == "!!merge" {
				merges = append(merges, items(value)...)
			} else {
				all = append(all, pair{key, value, m != n})
			}
		}
		for _, merge := range merges {
			visit(merge)
		}
	}
	visit(n)
	return all
}

// child returns the value of key in a mapping, or nil.
func child(n *yaml.Node, key string) *yaml.Node {
	for _, p := range pairs(n) {
		if p.key.Value == key && !isNull(p.value) {
			return p.value
		}
	}
	return nil
}

// items returns the members of a list. Anything else is a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	var all []*yaml.Node
	for _, item := range n.Content {
		if item = follow(item); !isNull(item) {
			all = append(all, item)
		}
	}
	return all
}
