// Package surface_test holds each release's promise: what was written against it keeps working.
//
// testdata has a listing of each release's surface, one fact a line. Every line must still be true, unless
// testdata/withdrawn lists it, and then CHANGELOG.md must give the upgrade step.
// Additions need no edit, and a listing is never edited. To list a new release, run at its commit:
//
//	go test ./cmd/internal/surface -record=testdata/v1.2.3.txt
package surface_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hcldec"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/packerpluginprebake/packer-plugin-prebake/cmd/internal/cli"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/datasource"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/provisioner"
)

var record = flag.String("record", "", "write today's surface to this file")

// surface is a list of facts, each of which begins with its subject and a colon.
type surface []string

func (s *surface) add(subject, fact string) { *s = append(*s, subject+": "+fact) }

func (s surface) about(subject string) []string {
	return slices.DeleteFunc(slices.Clone(s), func(line string) bool { return !strings.HasPrefix(line, subject+": ") })
}

func TestTheReleasedSurfaceStays(t *testing.T) {
	var today surface
	today.addGoAPI(t)
	today.addCommand(cli.New())
	today.addSettings("provisioner prebake", new(provisioner.Provisioner).ConfigSpec())
	today.addSettings("data prebake-images", new(datasource.Images).ConfigSpec())
	today.addSettings("output prebake-images", new(datasource.Images).OutputSpec())
	slices.Sort(today)
	today = slices.Compact(today)
	if *record != "" {
		check(t, os.WriteFile(*record, []byte(strings.Join(today, "\n")+"\n"), 0o644))
	}

	listings, err := filepath.Glob("testdata/*.txt")
	check(t, err)
	if len(listings) == 0 {
		t.Fatal("no release is listed")
	}
	withdrawn, err := os.ReadFile("testdata/withdrawn")
	check(t, err)
	for _, listing := range listings {
		text, err := os.ReadFile(listing)
		check(t, err)
		for line := range strings.Lines(string(text)) {
			line = strings.TrimSpace(line)
			if _, holds := slices.BinarySearch(today, line); !holds && !slices.Contains(strings.Split(string(withdrawn), "\n"), line) {
				subject, _, _ := strings.Cut(line, ": ")
				t.Errorf("%s promises\n  %s\nand today there is\n  %s", listing, line, strings.Join(today.about(subject), "\n  "))
			}
		}
	}
}

func (s *surface) addCommand(cmd *cobra.Command) {
	subject := "cli " + cmd.CommandPath()
	s.add(subject, "exists")
	for count := range 4 {
		if !cmd.HasSubCommands() && cmd.ValidateArgs(make([]string, count)) == nil {
			s.add(subject, fmt.Sprintf("takes %d arguments", count))
		}
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { s.addFlag(cmd, f) })
	cmd.InheritedFlags().VisitAll(func(f *pflag.Flag) { s.addFlag(cmd, f) })
	for _, sub := range cmd.Commands() {
		s.addCommand(sub)
	}
}

func (s *surface) addFlag(cmd *cobra.Command, f *pflag.Flag) {
	subject := fmt.Sprintf("cli %s --%s", cmd.CommandPath(), f.Name)
	// A flag may come to repeat, so that is a fact of its own.
	s.add(subject, strings.TrimSuffix(f.Value.Type(), "Array"))
	if _, repeats := f.Value.(pflag.SliceValue); repeats {
		s.add(subject, "repeats")
	}
	if f.Shorthand != "" {
		s.add(subject, "also -"+f.Shorthand)
	}
	if !slices.Contains([]string{"", "[]"}, f.DefValue) {
		s.add(subject, "default "+f.DefValue)
	}
	if f.Annotations[cobra.BashCompOneRequiredFlag] == nil {
		s.add(subject, "optional")
	}
	if complete, ok := cmd.GetFlagCompletionFunc(f.Name); ok {
		words, _ := complete(cmd, nil, "")
		for _, word := range words {
			if f.Value.Set(word) == nil {
				s.add(subject, "takes "+word)
			}
		}
	}
}

func (s *surface) addSettings(block string, spec hcldec.ObjectSpec) {
	for name, setting := range spec {
		subject := "packer " + block + " " + name
		switch setting := setting.(type) {
		case *hcldec.AttrSpec:
			s.add(subject, setting.Type.FriendlyName())
			if !setting.Required {
				s.add(subject, "optional")
			}
		case *hcldec.BlockListSpec:
			s.add(subject, "blocks")
			s.addSettings(block+" "+name, setting.Nested.(hcldec.ObjectSpec))
		default:
			s.add(subject, fmt.Sprintf("%T", setting))
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
