package discover

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// unrenderedMarkers are the files that make a folder the input of a tool, and not what a cluster gets.
var unrenderedMarkers = []struct {
	name   string
	reason Reason
}{
	{"Chart.yaml", Chart},
	{"kustomization.yaml", Kustomize},
	{"kustomization.yml", Kustomize},
	{"Kustomization", Kustomize},
}

// unrendered returns the skip for a folder that is a chart or a kustomization.
func unrendered(dir string) (Skip, bool) {
	for _, marker := range unrenderedMarkers {
		if info, err := os.Stat(filepath.Join(dir, marker.name)); err == nil && !info.IsDir() {
			return Skip{Origin: Origin{At: input.Place{File: dir}}, Reason: marker.reason, Detail: dir, Hides: true}, true
		}
	}
	return Skip{}, false
}

// manifestFiles returns the files that a user means by name.
func (s *scanner) manifestFiles(name string) []string {
	if name == input.Stdin {
		return []string{name}
	}
	info, err := os.Stat(name)
	if err != nil {
		return []string{name} // reading it says why
	}
	if !info.IsDir() && !isMarker(name) {
		return []string{name}
	}
	dir := name
	if !info.IsDir() {
		dir = filepath.Dir(name)
	}
	if skip, is := unrendered(dir); is {
		s.problems.Add(skip.At, errors.New(skip.Message()))
		return nil
	}
	return s.filesUnder(dir)
}

func isMarker(path string) bool {
	for _, marker := range unrenderedMarkers {
		if filepath.Base(path) == marker.name {
			return true
		}
	}
	return false
}

func (s *scanner) filesUnder(dir string) []string {
	var files []string
	// DirFS follows dir itself if it is a link. Each error has been noted.
	_ = fs.WalkDir(os.DirFS(dir), ".", func(relative string, entry fs.DirEntry, err error) error {
		path := filepath.Join(dir, relative)
		if err != nil {
			s.problems.Add(input.Place{File: path}, err)
			return fs.SkipDir
		}
		if !entry.IsDir() {
			if slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
				files = append(files, path)
			}
			return nil
		}
		if entry.Name() == ".git" {
			return fs.SkipDir
		}
		if skip, is := unrendered(path); is {
			s.skip(skip)
			return fs.SkipDir
		}
		return nil
	})
	return files
}
