package spec

import (
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

var (
	// klogLine is what kubeadm prints to stderr before its list, and what `2>&1` then saves with it.
	klogLine    = regexp.MustCompile(`^[IW]\d{4} \d\d:\d\d:\d\d\.\d+ `)
	listComment = regexp.MustCompile(`(^|\s)#.*`)
)

func (d *draft) readList(name string, stdin io.Reader) {
	file, text, ok := d.readText(name, stdin)
	if !ok {
		return
	}
	if strings.TrimSpace(text) == "" {
		d.failf(place{file: file}, "the list is empty: did the command that wrote it fail? If it is meant to be, put a # comment in it")
	}
	d.parseList(file, text)
}

func (d *draft) parseList(file, text string) {
	for i, line := range strings.Split(text, "\n") {
		at := place{file, i + 1}
		line = strings.TrimSpace(listComment.ReplaceAllString(line, ""))
		if klogLine.MatchString(line) || line == "---" {
			continue
		}
		words := listWords(strings.TrimPrefix(line, "- "))
		// kubectl's jsonpath puts many on a line. But "nginx 1.27", from a table, is not two images.
		if len(words) > 1 && slices.ContainsFunc(words, func(w string) bool { return !strings.ContainsAny(w, ":/") }) {
			d.failf(at, "%.200q is not an image: write one a line, as REPOSITORY:TAG", line)
			continue
		}
		for _, word := range words {
			d.images = append(d.images, draftImage{Image{Source: sourceFrom(filepath.Dir(file), word)}, imagePlaces{source: at}})
		}
	}
}

func listWords(line string) []string {
	const quotes = `"'“”‘’`
	if src, err := image.ParseSource(strings.Trim(line, quotes)); err == nil && src.Local() {
		return []string{strings.Trim(line, quotes)} // a path may hold spaces
	}
	return strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",;"+quotes, r) })
}

// sourceFrom makes the path of a local source start at dir. A mistake is left for the checks to report.
func sourceFrom(dir, s string) string {
	src, err := image.ParseSource(s)
	if err != nil || !src.Local() {
		return s
	}
	src.Path = pathFrom(dir, src.Path)
	return src.String()
}

func pathFrom(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}
