package config

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// rewrite plays someone who edits the main file.
func rewrite(t *testing.T, root rootfs.Root, old, replacement string) {
	t.Helper()
	text := string(must(root.ReadFile(mainFile))(t))
	if !strings.Contains(text, old) {
		t.Fatalf("no %q in %q", old, text)
	}
	writeTree(t, string(root)+configDir, tree{"config.toml": strings.Replace(text, old, replacement, 1)})
}

func TestUndoAfterOthersEdited(t *testing.T) {
	const (
		ours   = `"` + pause + `"`
		docker = "disabled_plugins = [\"cri\"]\n"
	)
	main := func(text string) tree { return tree{"config.toml": text} }
	for name, c := range map[string]struct {
		input            tree
		old, replacement string
		want             string
		left             int
	}{
		"another key":          {main(withImage("", "a")), "2\n", "2\nroot = '/x'", withImage("root = '/x'", "a"), 0},
		"our value, requoted":  {main(withImage("", "a")), ours, "'" + pause + "'", withImage("", "a"), 0},
		"their own value":      {main(withImage("", "a")), pause, "b", withImage("", "b"), 1},
		"reverted by hand":     {main(withImage("", "a")), pause, "a", withImage("", "a"), 0},
		"our key removed":      {main(withImage("", "a")), "sandbox_image = " + ours, "", "version = 2\n\n" + criHeader + "\n", 1},
		"a key in our table":   {main("version = 2\n"), ours, ours + "\nx = 1", "version = 2\n\n" + criHeader + "x = 1\n", 0},
		"a table after ours":   {main("version = 2\n"), ours, ours + "\n[debug]", "version = 2\n[debug]\n", 0},
		"a key in our file":    {nil, "2\n", "2\nroot = '/x'\n", "version = 2\nroot = '/x'\n", 0},
		"another plugin off":   {main(docker), "[]", "['zfs']", "disabled_plugins = ['zfs']\n", 1},
		"a comment in a list":  {main(docker), "[]", "[ # none\n]", "disabled_plugins = [ # none\n]\n", 1},
		"a version, since":     {main(docker), "[]", "[]\nversion = 2", "disabled_plugins = []\nversion = 2\n", 1},
		"a list saved by tool": {main(docker), "[]", "[ ]", docker, 0},
	} {
		t.Run(name, func(t *testing.T) {
			root := newRoot(t, c.input)
			edits := apply(t, root, plan(t, root, r17, pause))
			rewrite(t, root, c.old, c.replacement)
			for range 2 { // as after a killed uninstall
				if left := undo(t, root, edits); len(left) != c.left {
					t.Errorf("left %v, want %d", left, c.left)
				}
				wantFiles(t, root, main(c.want))
			}
		})
	}
}

func TestUndoOfABrokenOrMissingFile(t *testing.T) {
	root := newRoot(t, tree{"config.toml": withImage("", "a")})
	edits := apply(t, root, plan(t, root, r17, pause))
	rewrite(t, root, "version = 2", "version =")
	_, _, err := Undo(root, edits)
	wantError(t, err, mainFile+":1:10")

	must(root.Remove(mainFile))(t)
	if left := undo(t, root, edits); len(left) != 1 {
		t.Errorf("left %v", left)
	}
	wantFiles(t, root, tree{})
}

// TestKilledBakes stops each of three bakes, or not, between writing its receipt and writing the config.
func TestKilledBakes(t *testing.T) {
	for _, input := range []tree{{}, {"config.toml": "disabled_plugins = ['cri']"}, {"config.toml": withImage("", "a")}} {
		for _, images := range [][]string{{"b", "b", "b"}, {"b", "c", "c"}, {"b", "c", "d"}, {"b", "a", "b"}} {
			for killed := range 1 << len(images) {
				root := newRoot(t, input)
				var receipt []Edit
				for i, image := range images {
					changes := plan(t, root, r17, image)
					for _, change := range changes {
						receipt = Merge(receipt, change.Edits)
						if diff := cmp.Diff(receipt, Merge(receipt, change.Edits)); diff != "" {
							t.Fatalf("merging twice:\n%s", diff)
						}
					}
					if killed>>i&1 == 0 {
						apply(t, root, changes)
					}
				}
				if left := undo(t, root, receipt); len(left) > 0 {
					t.Errorf("baking %v, killed %03b: left %v", images, killed, left)
				}
				wantFiles(t, root, input)
			}
		}
	}
}

func TestMergeKeepsAValueSetBetweenBakes(t *testing.T) {
	root := newRoot(t, tree{"config.toml": withImage("", "first")})
	edits := apply(t, root, plan(t, root, r17, pause))
	rewrite(t, root, pause, "theirs")
	undo(t, root, Merge(edits, apply(t, root, plan(t, root, r17, pause))))
	wantFiles(t, root, tree{"config.toml": withImage("", "theirs")})
}

// TestStoredEdits opens edits as receipts hold them. The fixture must never change.
func TestStoredEdits(t *testing.T) {
	stored := must(os.ReadFile("testdata/edits.json"))(t)
	var edits []Edit
	check(t, json.Unmarshal(stored, &edits))
	if diff := cmp.Diff(string(stored), string(must(json.MarshalIndent(edits, "", "  "))(t))+"\n"); diff != "" {
		t.Errorf("written again (-stored +now):\n%s", diff)
	}
	root := newRoot(t, tree{"config.toml": withImage("", "b"), "docker.toml": "disabled_plugins = []\n"})
	undo(t, root, edits)
	wantFiles(t, root, tree{"docker.toml": "disabled_plugins = [\"cri\"]\n"})
}
