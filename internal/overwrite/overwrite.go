// Package overwrite decides whether an output may take the place of the file that has its name.
package overwrite

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// ErrRefused marks an output that would destroy something that the user needs.
var ErrRefused = errors.New("name another file")

// Check refuses an output that would replace one of the inputs, a file in an input folder, a disk, a program or a private key.
// Links are followed, so any name of a file counts.
func Check(output string, inputs []string) error {
	old, _ := os.Stat(output) // creating the file will report any cause other than its absence
	switch {
	case old == nil:
		return nil
	case old.IsDir():
		return fmt.Errorf("it is a folder: %w", ErrRefused)
	case old.Mode().Type() == fs.ModeDevice:
		return fmt.Errorf("it is a disk, whose data would be lost: %w", ErrRefused)
	case !old.Mode().IsRegular():
		return nil // a pipe or a terminal holds nothing
	}
	if input, found := findInput(output, inputs); found {
		return fmt.Errorf("it would replace the input %q: %w", input, ErrRefused)
	}
	if kind := preciousKind(output); kind != "" {
		return fmt.Errorf("it would replace %s: %w", kind, ErrRefused)
	}
	return nil
}

// findInput returns the input that is the file at path, or a folder above it.
func findInput(path string, inputs []string) (string, bool) {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	path, _ = filepath.Abs(path) // on failure the loop below finds nothing
	var places []fs.FileInfo
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil {
			places = append(places, info)
		}
	}
	for _, input := range inputs {
		info, err := os.Stat(input)
		if err != nil {
			continue
		}
		for _, place := range places {
			if os.SameFile(info, place) {
				return input, true
			}
		}
	}
	return "", false
}

var (
	programStart    = regexp.MustCompile(`^(\x7fELF|#!)`)
	privateKeyStart = regexp.MustCompile(`^\s*-----BEGIN [A-Z ]*PRIVATE KEY-----`)
)

// preciousKind describes a file that prebake never writes and that is hard to get back. It returns "" for any other file.
func preciousKind(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 100))
	switch {
	case programStart.Match(start):
		return "a program"
	case privateKeyStart.Match(start):
		return "a private key"
	}
	return ""
}
