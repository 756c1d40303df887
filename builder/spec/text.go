package spec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const (
	maxTextSize = 128 << 20
	stdinName   = "<stdin>"
)

// readText reads a file, or stdin for "-", and returns the name to call it by.
func (ps *problems) readText(name string, stdin io.Reader) (file, text string, ok bool) {
	file = name
	if name == "-" {
		file = stdinName
	}
	data, err := readAll(name, stdin)
	if err == nil {
		text, err = decodeText(data)
	}
	if pathErr := new(fs.PathError); errors.As(err, &pathErr) {
		err = pathErr.Err
	}
	if err != nil {
		ps.fail(place{file: file}, err)
	}
	return file, text, err == nil
}

func readAll(name string, r io.Reader) ([]byte, error) {
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		r = f
	} else if r == nil {
		return nil, errors.New("there is no standard input here: name a file")
	}
	data, err := io.ReadAll(io.LimitReader(r, maxTextSize+1))
	if len(data) > maxTextSize {
		return nil, fmt.Errorf("it is over the limit of %d MiB", maxTextSize>>20)
	}
	return data, err
}

// tidy undoes what editors, web pages and `cat` of several files do to text. Line numbers stay.
var tidy = strings.NewReplacer(
	"\r\r\n", "\n", "\r\n", "\n", "\r", "\n",
	"\ufeff", "", "\u200b", "", "\u2060", "", "\x1a", "",
	"\u00a0", " ", "\u202f", " ",
)

// decodeText returns text in UTF-8 with LF line ends, however it was saved.
func decodeText(data []byte) (string, error) {
	if wide := wideEncoding(data); wide != nil {
		var err error
		if data, err = wide.NewDecoder().Bytes(data); err != nil {
			return "", err
		}
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return "", errors.New("it is not a text file")
	}
	// Names are ASCII, so a legacy code page can only show in comments and paths.
	return tidy.Replace(strings.ToValidUTF8(string(data), "\ufffd")), nil
}

func wideEncoding(data []byte) encoding.Encoding {
	switch {
	case len(data) < 2:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe, 0, 0}), bytes.HasPrefix(data, []byte{0, 0, 0xfe, 0xff}):
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return nil
}
