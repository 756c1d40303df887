package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/cmd/internal/cli"
)

// eachPage calls check with the text of the README and of each page of the manual.
func eachPage(t *testing.T, check func(file, text string)) {
	t.Helper()
	pages, _ := filepath.Glob("../../../docs/*.md")
	nested, _ := filepath.Glob("../../../docs/*/*.md")
	top, _ := filepath.Glob("../../../*.md")
	for _, page := range slices.Concat(pages, nested, top) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		check(page, string(text))
	}
}

func blocks(text, language string) (found []string) {
	for _, m := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

// The commands would change this machine or need a registry, so they are parsed and not run.
func TestTheManualsCommandsParse(t *testing.T) {
	seen := 0
	eachPage(t, func(file, text string) {
		for _, block := range blocks(text, "sh") {
			block = regexp.MustCompile(`"[^"]*"|'[^']*'`).ReplaceAllString(strings.ReplaceAll(block, "\\\n", ""), "text")
			for _, m := range regexp.MustCompile(`(?m)(?:^\s*|sudo |\| )prebake ([^|>#&;\n]*)`).FindAllStringSubmatch(block, -1) {
				seen++
				cmd, args, err := cli.New().Find(strings.Fields(m[1]))
				if err == nil {
					cmd.InitDefaultVersionFlag()
					err = cmd.ParseFlags(args)
				}
				if err == nil {
					err = cmd.ValidateArgs(cmd.Flags().Args())
				}
				if err != nil {
					t.Errorf("%s: prebake %s: %v", file, m[1], err)
				}
			}
		}
	})
	if seen < 20 {
		t.Errorf("only %d commands were found", seen)
	}
}

func TestTheManualsSpecsLoad(t *testing.T) {
	seen := 0
	eachPage(t, func(file, text string) {
		for _, block := range blocks(text, "yaml") {
			if !regexp.MustCompile(`(?m)^version: 1\b`).MatchString(block) || strings.Contains(block, "digest:") {
				continue
			}
			seen++
			name := filepath.Join(t.TempDir(), spec.DefaultFile)
			if err := os.WriteFile(name, []byte(block), 0o644); err != nil {
				t.Fatal(err)
			}
			if _, err := spec.Load(spec.Input{File: name}); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
	})
	if seen == 0 {
		t.Error("no spec was found")
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	eachPage(t, func(file, text string) {
		for _, m := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target := file
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(file), m[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", file, err)
			} else if m[2] != "" && !slices.Contains(anchors(target), m[2]) {
				t.Errorf("%s: %s has no heading for #%s", file, target, m[2])
			}
		}
	})
}

// anchors returns the names that GitHub gives the headings of a page.
func anchors(page string) []string {
	text, _ := os.ReadFile(page) // a page that cannot be read has none
	var names []string
	for _, m := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(string(text), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(m[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}
