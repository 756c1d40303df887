package config

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"
)

// typist writes random configs in the many ways that TOML allows.
type typist struct{ *rand.Rand }

type entry struct {
	key   []string
	value string
}

func (w typist) pick(choices ...string) string { return choices[w.IntN(len(choices))] }

func (w typist) quote(s string) string {
	quotes := w.pick(`"`, `"`, `'`, `"""`, `'''`)
	return quotes + s + quotes
}

func (w typist) key(parts []string) string {
	parts = slices.Clone(parts)
	for i, part := range parts {
		if strings.Contains(part, ".") || w.IntN(8) == 0 {
			quote := w.pick(`"`, `'`)
			parts[i] = quote + part + quote
		}
	}
	return strings.Join(parts, w.pick(".", ".", ".", " . "))
}

func (w typist) line(text string) string {
	return w.pick("", "", "  ", "\t") + text + w.pick("\n", "\n", "\n\n", " # note\n", "\n# sandbox_image = \"decoy\"\n")
}

// split parts entries into those that end at depth, and the others by their next key.
func split(entries []entry, depth int) (own []entry, tables [][]entry) {
	for _, e := range entries {
		i := slices.IndexFunc(tables, func(t []entry) bool { return t[0].key[depth] == e.key[depth] })
		switch {
		case len(e.key) == depth+1:
			own = append(own, e)
		case i >= 0:
			tables[i] = append(tables[i], e)
		default:
			tables = append(tables, []entry{e})
		}
	}
	return own, tables
}

func (w typist) inline(entries []entry, depth int) string {
	own, tables := split(entries, depth)
	var parts []string
	for _, e := range own {
		parts = append(parts, w.key(e.key[depth:])+" = "+e.value)
	}
	for _, t := range tables {
		parts = append(parts, w.key(t[0].key[depth:depth+1])+" = "+w.inline(t, depth+1))
	}
	return "{" + w.pick("", " ") + strings.Join(parts, ", ") + w.pick("", " ") + "}"
}

// table returns the lines under a table's header, and the sections of the tables within it.
func (w typist) table(entries []entry, depth int) (body string, sections []string) {
	own, tables := split(entries, depth)
	for _, t := range tables {
		switch w.IntN(8) {
		case 0:
			own = append(own, t...)
		case 1:
			own = append(own, entry{t[0].key[:depth+1], w.inline(t, depth+1)})
		default:
			lines, inner := w.table(t, depth+1)
			if sections = append(sections, inner...); lines != "" || w.IntN(3) == 0 {
				sections = append(sections, w.line("["+w.key(t[0].key[:depth+1])+"]")+lines)
			}
		}
	}
	for _, e := range own {
		body += w.line(w.key(e.key[depth:]) + w.pick(" = ", " = ", "=", "\t=  ") + e.value)
	}
	return body, sections
}

func (w typist) file(name string, entries ...entry) string {
	maybe := func(value string, key ...string) {
		if w.IntN(3) == 0 {
			entries = append(entries, entry{key, value})
		}
	}
	cri := criPlugin
	if version := w.pick("", "1", "2", "2", "2", "2", "3", "3", "4"); version != "" {
		entries = append(entries, entry{[]string{"version"}, version})
	} else if w.IntN(2) == 0 {
		cri = criShort
	}
	gap := w.pick("", " ", "\n  ", " # note\n")
	maybe("["+gap+w.pick("", `"io.containerd.snapshotter.v1.zfs",`+gap)+w.quote(cri)+w.pick("", ",")+gap+"]", "disabled_plugins")
	maybe(w.quote("old.test/"+name+":old-key"), "plugins", cri, "sandbox_image")
	maybe(w.quote("old.test/"+name+":new-key"), "plugins", criImages, "pinned_images", "sandbox")
	maybe(w.quote("old.test/cni:1"), "plugins", criImages, "pinned_images", "cni")
	maybe(w.quote("native"), "plugins", criImages, "snapshotter")
	maybe(w.quote("native"), "plugins", cri, "containerd", "snapshotter")
	maybe(w.quote("io.containerd.runc.v2"), "plugins", cri, "containerd", "runtimes", "runc", "runtime_type")
	maybe("5", "plugins", cri, "max_concurrent_downloads")
	maybe("'''\n[plugins.cri]\nsandbox_image = \"decoy\"\n'''", "plugins", "io.containerd.example.v1.notes", "text")
	maybe(w.quote("/var/lib/"+name), "root")

	body, sections := w.table(entries, 0)
	w.Shuffle(len(sections), func(i, j int) { sections[i], sections[j] = sections[j], sections[i] })
	text := body + strings.Join(sections, "")
	if w.IntN(4) == 0 {
		text = strings.TrimRight(text, "\n")
	}
	return strings.ReplaceAll(text, "\n", w.pick("\n", "\n", "\r\n"))
}

func randomConfig(seed uint64) tree {
	w := typist{rand.New(rand.NewPCG(seed, 0))}
	files := tree{"config.toml": w.file("main", entry{[]string{"imports"}, `["/etc/containerd/conf.d/*.toml"]`})}
	for i := range w.IntN(3) {
		files[fmt.Sprintf("conf.d/%d.toml", i)] = w.file(fmt.Sprint("import", i))
	}
	return files
}

// flatten decodes files without our parser, leaving out CRI's entries in disabled_plugins.
func flatten(t *testing.T, files tree) map[string]string {
	flat := map[string]string{}
	var walk func(key string, v any)
	walk = func(key string, v any) {
		switch v := v.(type) {
		case map[string]any:
			for k, child := range v {
				walk(key+" "+k, child)
			}
		case []any:
			flat[key] = fmt.Sprint(slices.DeleteFunc(v, func(item any) bool { return item == criShort || item == criPlugin }))
		default:
			flat[key] = fmt.Sprint(v)
		}
	}
	for name, text := range files {
		var top map[string]any
		check(t, toml.Unmarshal([]byte(text), &top))
		walk(name, top)
	}
	return flat
}

func TestEditProperties(t *testing.T) {
	const seeds = 200
	loaded := 0
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			input := randomConfig(seed)
			root := newRoot(t, input)
			for _, r := range releases {
				if c, err := Load(root, mainFile, r); err == nil {
					loaded++
					checkProperties(t, c, input)
				} else if strings.Contains(err.Error(), "invalid TOML") {
					t.Fatalf("%v\n%q", err, input)
				}
			}
		})
	}
	if all := seeds * len(releases); loaded < all/2 {
		t.Errorf("only %d of %d configs load, so too little is tested", loaded, all)
	}
}

func checkProperties(t *testing.T, before *Config, input tree) {
	root, r := before.source.root, before.source.release
	changes := must(before.Plan(pause))(t)
	for i := range changes {
		must(before.With(changes[:i]))(t)
	}
	edits := apply(t, root, changes)

	after := must(Load(root, mainFile, r))(t)
	if after.SandboxImage.Value != pause || after.CRIDisabled.Value != "" ||
		after.Snapshotter.Value != before.Snapshotter.Value || after.Root.Value != before.Root.Value {
		t.Fatalf("%s read\n%sand after the edit reads\n%s", r, describe(before), describe(after))
	}
	written := readTree(t, string(root)+configDir)
	want, got := flatten(t, input), flatten(t, written)
	holders := slices.DeleteFunc(slices.Collect(maps.Keys(got)), func(key string) bool { return got[key] != pause })
	if len(holders) != 1 {
		t.Fatalf("%s: the image was written to %q", r, holders)
	}
	want[holders[0]] = pause
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s: other values changed (-want +got):\n%s", r, diff)
	}
	for name, text := range written {
		if strings.Count(text, "#") != strings.Count(input[name], "#") {
			t.Fatalf("%s: the comments changed from %q to %q", r, input[name], text)
		}
	}
	if again := must(after.Plan(pause))(t); len(again) > 0 {
		t.Fatalf("%s: a second edit changes %s", r, again[0].File)
	}

	edits = Merge(edits, apply(t, root, must(after.Plan("example.test/second:bake"))(t)))
	if left := undo(t, root, edits); len(left) > 0 {
		t.Fatalf("%s: Undo left %v", r, left)
	}
	wantFiles(t, root, input)
}
