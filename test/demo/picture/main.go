// Command picture turns the output of make demo, on standard input, into the README's picture of a terminal, in SVG.
package main

import (
	"bufio"
	"fmt"
	"html"
	"os"
	"regexp"
	"strings"
)

const (
	columns    = 108
	charWidth  = 7.8
	lineHeight = 18
	margin     = 14
)

// shown matches the lines that tell the story. The template and Packer's progress are left out to keep the picture small.
var shown = regexp.MustCompile(`^==> (Starting a pod|Running packer|Stopping|The baked|null\.node: (Baked|The guard|Proved))|^It fails|^localhost/|^IMAGE `)

func main() {
	lines := []string{"$ make demo"}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if line := input.Text(); shown.MatchString(line) {
			lines = append(lines, line)
		}
	}
	if !strings.HasPrefix(lines[len(lines)-1], "==> The baked") {
		fmt.Fprintln(os.Stderr, "picture: the demo did not reach its end")
		os.Exit(1)
	}

	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" font-family="monospace" font-size="13">`+"\n",
		columns*charWidth+2*margin, len(lines)*lineHeight+2*margin)
	fmt.Println(`<rect width="100%" height="100%" rx="6" fill="#1b1f24"/>`)
	for i, line := range lines {
		fmt.Printf(`<text x="%d" y="%d" fill="%s" xml:space="preserve">%s</text>`+"\n",
			margin, margin+i*lineHeight+13, colour(line), html.EscapeString(fmt.Sprintf("%.*s", columns, line)))
	}
	fmt.Println("</svg>")
}

func colour(line string) string {
	switch {
	case strings.HasPrefix(line, "It fails"):
		return "#ff8f87"
	case strings.HasPrefix(line, "==> null.node"), strings.HasPrefix(line, "==> The baked"):
		return "#7ee2a0"
	case strings.HasPrefix(line, "==>"):
		return "#8cc4ff"
	}
	return "#e6edf3"
}
