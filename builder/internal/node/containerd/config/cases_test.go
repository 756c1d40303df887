package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

var update = flag.Bool("update", false, "rewrite the expected files under testdata/cases")

const (
	configDir = "/etc/containerd"
	mainFile  = configDir + "/config.toml"
	pause     = "localhost/kubernetes/pause:latest"
)

var (
	r16, r17, r22, r24 = Release{1, 6, 20}, Release{1, 7, 32}, Release{2, 2, 10}, Release{2, 4, 2}
	releases           = []Release{r16, r17, r22, r24}
)

func series(r Release) string { return fmt.Sprintf("%d.%d", r.Major, r.Minor) }

// tree maps slash-separated paths within a folder to contents.
type tree map[string]string

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return v
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readTree(t testing.TB, dir string) tree {
	t.Helper()
	files := tree{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[name] = string(must(os.ReadFile(filepath.Join(dir, name)))(t))
		}
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		check(t, err)
	}
	return files
}

func writeTree(t testing.TB, dir string, files tree) {
	t.Helper()
	for name, text := range files {
		name = filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(name), 0o755))
		check(t, os.WriteFile(name, []byte(text), 0o644))
	}
}

// newRoot makes a node whose /etc/containerd holds files.
func newRoot(t testing.TB, files tree) rootfs.Root {
	t.Helper()
	dir := t.TempDir()
	writeTree(t, dir+configDir, files)
	return rootfs.Root(dir)
}

func wantFiles(t testing.TB, root rootfs.Root, want tree) {
	t.Helper()
	if diff := cmp.Diff(want, readTree(t, string(root)+configDir)); diff != "" {
		t.Fatalf("files (-want +got):\n%s", diff)
	}
}

// apply writes changes, and returns their edits as they come back from a receipt.
func apply(t testing.TB, root rootfs.Root, changes []Change) []Edit {
	t.Helper()
	var edits, stored []Edit
	for _, c := range changes {
		if now, _ := root.ReadFile(c.File); !bytes.Equal(now, c.Before) || root.Exists(c.File) != (c.Before != nil) {
			t.Fatalf("the change of %s starts from %q, but the file holds %q", c.File, c.Before, now)
		}
		if c.After == nil {
			must(root.Remove(c.File))(t)
		} else {
			writeTree(t, string(root), tree{must(filepath.Rel(string(root), must(root.Path(c.File))(t)))(t): string(c.After)})
		}
		edits = append(edits, c.Edits...)
	}
	check(t, json.Unmarshal(must(json.Marshal(edits))(t), &stored))
	return stored
}

func plan(t testing.TB, root rootfs.Root, r Release, image string) []Change {
	t.Helper()
	return must(must(Load(root, mainFile, r))(t).Plan(image))(t)
}

func undo(t testing.TB, root rootfs.Root, edits []Edit) (left []Edit) {
	t.Helper()
	changes, left, err := Undo(root, edits)
	check(t, err)
	apply(t, root, changes)
	return left
}

// eachCase runs a subtest for each folder under testdata/cases. Its input folder stands for /etc/containerd.
func eachCase(t *testing.T, run func(t *testing.T, dir string, input tree)) {
	for _, entry := range must(os.ReadDir("testdata/cases"))(t) {
		t.Run(entry.Name(), func(t *testing.T) {
			dir := filepath.Join("testdata/cases", entry.Name())
			run(t, dir, readTree(t, filepath.Join(dir, "input")))
		})
	}
}

// TestCases compares each release's reading with expected.txt, and the files that
// its plan changes with the folder expected-<releases>. TestDaemons judges the same cases.
func TestCases(t *testing.T) {
	eachCase(t, func(t *testing.T, dir string, input tree) {
		var report strings.Builder
		var results []tree
		var sharedBy []string
		for _, r := range releases {
			text, changed := runCase(t, input, r)
			fmt.Fprintf(&report, "containerd %s\n%s", r, strings.ReplaceAll(text, configDir+"/", ""))
			if i := slices.IndexFunc(results, func(other tree) bool { return maps.Equal(other, changed) }); i >= 0 {
				sharedBy[i] += "-" + series(r)
			} else {
				results, sharedBy = append(results, changed), append(sharedBy, "expected-"+series(r))
			}
		}
		got := tree{"expected.txt": report.String()}
		for i, changed := range results {
			for name, text := range changed {
				got[path.Join(sharedBy[i], name)] = text
			}
		}
		if *update {
			for _, old := range must(filepath.Glob(dir + "/expected*"))(t) {
				check(t, os.RemoveAll(old))
			}
			writeTree(t, dir, got)
		}
		want := readTree(t, dir)
		maps.DeleteFunc(want, func(name, _ string) bool { return !strings.HasPrefix(name, "expected") })
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got), which -update would accept:\n%s", diff)
		}
	})
}

func runCase(t *testing.T, input tree, r Release) (report string, changed tree) {
	t.Helper()
	root := newRoot(t, input)
	c, err := Load(root, mainFile, r)
	if err != nil {
		return fmt.Sprintf("  refused: %v\n", err), nil
	}
	report, changed = describe(c), tree{}
	changes := must(c.Plan(pause))(t)
	for i, change := range changes {
		must(c.With(changes[:i]))(t)
		changed[strings.TrimPrefix(change.File, configDir+"/")] = string(change.After)
	}
	edits := apply(t, root, changes)
	for _, e := range edits {
		report += fmt.Sprintf("  edit: %s\n", e)
	}
	if diff := cmp.Diff(describe(must(Load(root, mainFile, r))(t)), describe(must(c.With(changes))(t))); diff != "" {
		t.Errorf("%s: With differs from loading the written files:\n%s", r, diff)
	}
	if again := plan(t, root, r, pause); len(again) > 0 {
		t.Errorf("%s: a second plan changes %s", r, again[0].File)
	}
	if left := undo(t, root, edits); len(left) > 0 {
		t.Errorf("%s: Undo left %v", r, left)
	}
	wantFiles(t, root, input)
	return report, changed
}

// describe lists the sandbox image, and whatever else is not a default.
func describe(c *Config) string {
	var b strings.Builder
	if len(c.Files) != 1 {
		fmt.Fprintf(&b, "  files: %v\n", c.Files)
	}
	fmt.Fprintf(&b, "  sandbox image: %q from %s\n", c.SandboxImage.Value, c.SandboxImage.Where())
	show := func(name string, s Setting) {
		if s.File != "" {
			fmt.Fprintf(&b, "  %s: %q from %s\n", name, s.Value, s.Where())
		}
	}
	for _, s := range c.Overridden {
		show("overridden", s)
	}
	show("snapshotter", c.Snapshotter)
	show("runtime's snapshotter", c.RuntimeSnapshotter)
	show("root", c.Root)
	show("state", c.State)
	show("address", c.Address)
	show("CRI disabled", c.CRIDisabled)
	if c.SystemdCgroup {
		b.WriteString("  SystemdCgroup\n")
	}
	return b.String()
}
