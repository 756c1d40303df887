// Package input reads the text and YAML files that users write, within stated limits, and says on which
// line each mistake is.
package input

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
)

// Stdin is the name by which a user asks for standard input.
const Stdin = "-"

const stdinName = "<stdin>"

// notUTF8 stands for bytes that are not UTF-8. They may stay in a comment, but not in a value.
const notUTF8 = "\ufffd"

// File is a text file that has been read.
type File struct {
	// Name is what messages call it.
	Name string
	// Text is UTF-8, with LF line ends.
	Text string
}

// At returns the place of one of the file's lines. Line 0 is the file as a whole.
func (f File) At(line int) Place { return Place{File: f.Name, Line: line} }

// Read reads a file of at most limit bytes, or stdin for [Stdin]. The error is a [Problem].
func Read(name string, stdin io.Reader, limit int) (File, error) {
	if name == Stdin {
		if stdin == nil {
			return File{}, unreadable(stdinName, errors.New("there is no standard input here: name a file"))
		}
		return ReadFrom(stdinName, stdin, limit)
	}
	f, err := os.Open(name)
	if err != nil {
		return File{}, unreadable(name, err)
	}
	defer f.Close()
	return ReadFrom(name, f, limit)
}

// ReadFrom is like [Read] for a file that is open.
func ReadFrom(name string, r io.Reader, limit int) (File, error) {
	text, err := decodeText(r, limit)
	if err != nil {
		return File{}, unreadable(name, err)
	}
	return File{Name: name, Text: text}, nil
}

func unreadable(name string, err error) Problem {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the problem names the file
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = failure.NotFound.Mark(err)
	}
	return Problem{At: Place{File: name}, Err: err}
}

// tidy undoes what editors, web pages and `cat` of several files do to text. Line numbers stay.
var tidy = strings.NewReplacer(
	"\r\r\n", "\n", "\r\n", "\n", "\r", "\n",
	"\ufeff", "", "\u200b", "", "\u2060", "", "\x1a", "",
	"\u00a0", " ", "\u202f", " ",
)

func decodeText(r io.Reader, limit int) (string, error) {
	limited := &io.LimitedReader{R: r, N: int64(limit) + 1}
	var text strings.Builder
	if _, err := io.Copy(&text, transform.NewReader(limited, unicode.BOMOverride(transform.Nop))); err != nil {
		return "", err
	}
	if limited.N == 0 {
		return "", fmt.Errorf("it is over the limit of %d MiB", limit>>20)
	}
	if strings.Contains(text.String(), "\x00") {
		return "", errors.New("it is not a text file in UTF-8: save it as UTF-8")
	}
	return tidy.Replace(strings.ToValidUTF8(text.String(), notUTF8)), nil
}

// CheckUTF8 refuses a value that was saved in a legacy code page.
func CheckUTF8(value string) error {
	if strings.Contains(value, notUTF8) {
		return errors.New("this line is not in UTF-8: save the file as UTF-8")
	}
	return nil
}
