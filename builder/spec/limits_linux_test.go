package spec

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/memcap"
)

const memoryCap = 512 << 20

// numbered repeats format, which takes each number below count.
func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// endless is a stream of comment lines.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("# more\n", 1000)), nil }

func readAsSpec(r io.Reader) error {
	_, err := Load(Input{File: "-", Stdin: r})
	return err
}

func readAsList(r io.Reader) error {
	_, err := Load(Input{ImagesFrom: []string{"-"}, Stdin: r})
	return err
}

func readAsLock(r io.Reader) error {
	_, err := ParseLock("prebake.lock", r)
	return err
}

func readAsManifest(r io.Reader) error {
	_, err := FindImages(FindOptions{Manifests: []string{"-"}, Stdin: r, Logger: slog.New(slog.DiscardHandler)})
	return err
}

func wantRefusal(t *testing.T, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "over the limit") {
		t.Errorf("got %.500v", err)
	}
}

func TestYAMLAndJSONPastALimitAreRefused(t *testing.T) {
	readers := []func(io.Reader) error{readAsSpec, readAsLock, readAsManifest}
	for name, text := range map[string]func() string{
		"one wide alias, often": func() string {
			return "a: &a [" + numbered("{image: 'a:%d'},", 5000) + "]\nb: [" + strings.Repeat("{containers: *a},", 5000) + "]"
		},
		"one long alias, often": func() string {
			return "a: &a " + strings.Repeat("a", 100_000) + "\nimages: [" + strings.Repeat("*a,", 30_000) + "]"
		},
		"an alias of itself": func() string { return "images: &a [*a]" },
		"nested YAML":        func() string { return strings.Repeat("- ", 5000) + "a" },
		"nested JSON":        func() string { return strings.Repeat(`{"a":`, 5000) + "1" + strings.Repeat("}", 5000) },
		"many YAML values":   func() string { return strings.Repeat("- a\n", 10_100_000) },
		"many JSON values":   func() string { return "[" + strings.Repeat("1,", 1_100_000) + "1]" },
	} {
		t.Run(name, func(t *testing.T) {
			memcap.Run(t, memoryCap, func(t *testing.T) {
				for _, read := range readers {
					wantRefusal(t, read(strings.NewReader(text())))
				}
			})
		})
	}
}

func TestEndlessInputIsRefused(t *testing.T) {
	for name, read := range map[string]func(io.Reader) error{"spec": readAsSpec, "lock": readAsLock, "list": readAsList, "manifest": readAsManifest} {
		t.Run(name, func(t *testing.T) {
			memcap.Run(t, 2*memoryCap, func(t *testing.T) { wantRefusal(t, read(endless{})) })
		})
	}
}

func TestTooManyNamesAreRefused(t *testing.T) {
	memcap.Run(t, memoryCap, func(t *testing.T) {
		wantRefusal(t, readAsList(strings.NewReader(numbered("a:%d\n", 50_000))))
		wantRefusal(t, readAsSpec(strings.NewReader("images: {source: ./a.tar, eks_regions: all, aliases: ["+numbered("a%d,", 100_000)+"]}")))
		wantRefusal(t, readAsSpec(strings.NewReader("pause: {source: ./a.tar, eks_regions: all, aliases: ["+numbered("a%d,", 100_000)+"]}")))
		wantRefusal(t, readAsSpec(strings.NewReader("images:\n"+numbered("- {source: a%d, eks_regions: all}\n", 6000))))
	})
}

// One long value must not be copied for each of many images.
func TestLargeManifestsWithinTheLimits(t *testing.T) {
	long := strings.Repeat("a", 1<<20)
	// Each comma counts toward the limit on values, which the pods of one cluster pass together.
	pod := `{"kind": "Pod", "metadata": {"name": "p%d"}, "spec": {"containers": [{"image": "a:1", "args": ["` + strings.Repeat(",", 300) + `"]}]}}`
	for name, text := range map[string]func() string{
		"a long name": func() string {
			return "kind: Pod\nmetadata: {name: " + long + "}\ncontainers: [" + strings.Repeat("{image: auto},", 5000) + "]"
		},
		"a long key": func() string {
			return "env:\n- name: " + long + "\n  value: " + numbered("a/b:v%d,", 5000)
		},
		"a long registry": func() string {
			return "registry: " + long + "\nall: [" + numbered("{image: 'a/b:%d'},", 5000) + "]"
		},
		"a cluster as JSON": func() string {
			return `{"apiVersion": "v1", "items": [` + numbered(pod+",", 4000) + `{}], "kind": "List"}`
		},
		"a cluster as YAML": func() string {
			return "apiVersion: v1\nitems:\n" + numbered("- "+pod+"\n", 4000) + "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
		},
	} {
		t.Run(name, func(t *testing.T) {
			memcap.Run(t, memoryCap, func(t *testing.T) {
				found, err := FindImages(FindOptions{Manifests: []string{"-"}, Stdin: strings.NewReader(text()), Logger: slog.New(slog.DiscardHandler)})
				if count := len(found.Uses) + len(found.Mentions) + len(found.Skipped); err != nil || count < 4000 {
					t.Errorf("got %d findings, and %.500v", count, err)
				}
			})
		})
	}
}
