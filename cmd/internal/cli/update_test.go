package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testarchive"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// tags is a registry whose tags a test moves, and the lock that it expects.
type tags struct {
	shell
	reg *testregistry.Registry
	// now holds the digest of each tag.
	now map[string]string
}

func newTags(t *testing.T, names ...string) tags {
	g := tags{shell: newShell(t), reg: testregistry.New(t), now: map[string]string{}}
	g.move(names...)
	return g
}

func (g tags) move(names ...string) {
	for _, name := range names {
		index := testregistry.Multi(g, name+g.now[name])
		g.reg.Push(name, index)
		g.now[name] = testregistry.Digest(g, index)
	}
}

// in puts the registry's host in the place of each "~/".
func (g tags) in(text string) string { return strings.ReplaceAll(text, "~/", g.reg.Host+"/") }

// wantLock checks which tags the lock has, as "current:1 (stale:1)".
func (g tags) wantLock(want string) {
	g.Helper()
	lock, err := spec.ReadLock(spec.DefaultLockFile)
	if err != nil {
		g.Fatal(err)
	}
	var got []string
	for _, entry := range lock.Images {
		name := strings.TrimPrefix(entry.Source, g.reg.Host+"/")
		if entry.Digest != g.now[name] {
			name = "(" + name + ")"
		}
		got = append(got, name)
	}
	if strings.Join(got, " ") != want {
		g.Fatalf("the lock has %q, want %q", got, want)
	}
}

func TestLockMovesOnlyWhatItIsTold(t *testing.T) {
	g := newTags(t, "a:1", "b:1", "c:1", "d:1", "pause:1")
	g.write("prebake.yaml", g.in("pause: ~/pause:1\nimages: [~/a:1, ~/b:1, ~/c:1]"))
	g.run("lock", 0)
	g.move("a:1", "b:1", "c:1", "pause:1")

	g.run("lock --no-update --check", 0, "up to date")
	g.run(g.in("lock --update ~/a:1"), 0, g.in("moved    ~/a:1"))
	g.wantLock("a:1 (b:1) (c:1) (pause:1)")
	g.run(g.in("lock ~/b:1"), 0)
	g.wantLock("a:1 b:1 (c:1) (pause:1)")

	g.write("prebake.yaml", g.in("pause: ~/pause:1\nimages: [~/a:1, ~/c:1, ~/d:1]"))
	g.run(g.in("lock --update ~/a"), 1, g.in(`did you mean "~/a:1"?`))
	g.run(g.in("lock --update ~/a:1 --no-update"), 2)
	g.wantLock("a:1 b:1 (c:1) (pause:1)")
	g.run("lock --no-update", 0, g.in("removed  ~/b:1"), g.in("added    ~/d:1"))
	g.wantLock("a:1 (c:1) d:1 (pause:1)")
	g.run("fetch --locked -o images.tar", 0)
	g.run("lock", 0)
	g.wantLock("a:1 c:1 d:1 pause:1")
}

func TestLockingOneImageKeepsTheOthers(t *testing.T) {
	g := newTags(t, "a:1", "b:1")
	g.run(g.in("fetch --locked --adopt-pause -o a.tar ~/a:1"), 1, "run `prebake lock`")
	g.run(g.in("lock --adopt-pause ~/a:1"), 0)
	locked := g.now["a:1"]
	g.move("a:1")
	g.run(g.in("lock --adopt-pause ~/b:1"), 0)
	g.wantLock("(a:1) b:1")
	g.run(g.in("fetch --locked --adopt-pause --json -o a.tar ~/a:1"), 0, locked)
}

func TestLockingOneImageMovesPauseOnlyIfItIsNamed(t *testing.T) {
	g := newTags(t, "a:1", "pause:1")
	g.run(g.in("lock --pause-image ~/pause:1 ~/a:1"), 0)
	g.move("a:1", "pause:1")
	g.run(g.in("lock --pause-image ~/pause:1 ~/a:1"), 0)
	g.wantLock("a:1 pause:1")

	g.write("prebake.yaml", g.in("pause: ~/pause:1"))
	g.move("a:1", "pause:1")
	g.run(g.in("lock ~/a:1"), 0)
	g.wantLock("a:1 (pause:1)")
}

func TestDiffTellsLocalFilesOfOneNameApart(t *testing.T) {
	g := newTags(t)
	lock := func(first, second string) string {
		const text = `{"version": 1, "images": [{"source": "./a/app.tar", "digest": "sha256:%s"}, {"source": "./b/app.tar", "digest": "sha256:%s"}]}`
		return fmt.Sprintf(text, strings.Repeat(first, 64), strings.Repeat(second, 64))
	}
	g.write("old.lock", lock("1", "2"))
	for _, now := range []string{"3", "2"} {
		g.write("new.lock", lock(now, "2"))
		if got := g.run("diff old.lock new.lock", 0, "1 moved", "a/app.tar"); strings.Contains(got, "removed") || strings.Contains(got, "b/app.tar") {
			t.Errorf("got %s", got)
		}
	}
}

func TestADamagedLockIsNotHalfKept(t *testing.T) {
	g := newTags(t, "a:1")
	const conflict = "<<<<<<< HEAD\n"
	g.write("prebake.yaml", g.in("pause: ~/a:1"))
	g.write("prebake.lock", conflict)
	for _, line := range []string{"lock --no-update", "lock --update ~/a:1", "lock ~/a:1"} {
		g.run(g.in(line), 1, "cannot be kept")
	}
	if now, err := os.ReadFile("prebake.lock"); err != nil || string(now) != conflict {
		t.Errorf("the lock is now %q, %v", now, err)
	}
}

func TestDiffOfAnyMix(t *testing.T) {
	g := newTags(t, "gone:1", "pause:1", "same:1")
	base := testregistry.Layer("base", 40_000)
	update := testregistry.Layer("update", 10_000)
	before := testregistry.Image(t, "linux/amd64", base)
	after := testregistry.Image(t, "linux/amd64", base, update)
	twin := testregistry.Multi(t, "twin")
	g.reg.Push("twin:1", twin)
	g.reg.Push("twin:2", twin)
	snapshot := func(name, images string) {
		g.write("prebake.yaml", g.in("pause: ~/pause:1\nplatforms: amd64\nimages: [~/twin:1, ~/twin:2, "+images+"]"))
		g.run("lock --lock-file "+name+".lock", 0)
		g.run("fetch -o "+name+".tar", 0)
	}
	g.reg.Push("app:1", before)
	snapshot("old", "~/app:1, ~/gone:1, ~/same:1")
	g.reg.Push("app:1", after)
	g.reg.Push("copy:1", after)
	snapshot("new", "~/app:1, ~/copy:1, {source: ~/same:1, pin: false, aliases: example.com/same:1}")

	newBytes, err := update.Size()
	if err != nil {
		t.Fatal(err)
	}
	const common = "added ~/copy:1, removed ~/gone:1, moved ~/app:1"
	for files, want := range map[string]string{
		"old.lock new.lock": common,
		"old.lock new.tar":  common,
		"old.tar new.lock":  common,
		"old.tar new.tar":   common + fmt.Sprintf(", changed ~/same:1, %d bytes", newBytes),
		"new.lock new.tar":  "",
		"new.tar new.lock":  "",
		"new.tar new.tar":   "0 bytes",
	} {
		var d builder.Difference
		if err := json.Unmarshal([]byte(g.run("diff --json "+files, 0)), &d); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(g.in(want), summary(d)); diff != "" {
			t.Errorf("%s: %s", files, diff)
		}
	}

	g.run("diff --exit-code new.lock new.tar", 0, "No image has changed.")
	g.run("diff --exit-code old.tar new.tar", 1,
		"Images: 1 added, 1 removed, 1 moved, 1 changed. New layers: "+bytesize.Format(newBytes),
		g.in("- moved `~/app:1`: "+bytesize.Format(newBytes)+" new of "),
		"  - was `"+testregistry.Digest(t, before)+"`\n  - now `"+testregistry.Digest(t, after)+"`\n",
		"  - gained `name example.com/same:1`\n  - lost `pin`\n")
	g.run("diff --json old.lock absent", 1, `"kind": "not_found"`)
	g.run("diff old.lock prebake.yaml", 1, "cannot be read as a lock")
}

func summary(d builder.Difference) string {
	var parts []string
	for i, changes := range [][]builder.ImageChange{d.Added, d.Removed, d.Moved, d.Changed} {
		for _, change := range changes {
			parts = append(parts, []string{"added", "removed", "moved", "changed"}[i]+" "+change.Source)
		}
	}
	if d.NewBytes != nil {
		parts = append(parts, fmt.Sprint(*d.NewBytes, " bytes"))
	}
	return strings.Join(parts, ", ")
}

func TestABundleAsASourceKeepsSourcesAndSettings(t *testing.T) {
	g := newTags(t, "a:1", "gpu:1")
	const top = "pause: {adopt: true}\nplatforms: [amd64, arm64]\n"
	g.write("base.yaml", g.in(top+"images: [{source: ~/a:1, pin: false, aliases: example.com/a:1}, {source: ~/gpu:1, unpack: false, platforms: amd64}]"))
	g.write("again.yaml", top+"images: ./base.tar")
	g.write("pinned.yaml", top+"images: {source: ./base.tar, pin: true}")
	for _, name := range []string{"base", "again", "pinned"} {
		g.run("fetch -f "+name+".yaml -o "+name+".tar", 0)
	}
	g.run("diff --exit-code base.tar again.tar", 0)
	g.run("inspect again.tar", 0, g.in("~/a:1"), g.in("~/gpu:1"))
	g.run("diff base.tar pinned.tar", 0, "Images: 1 changed.", g.in("- changed `~/a:1`"), "gained `pin`")
}

func TestDiffNamesTheImagesOfALocalFile(t *testing.T) {
	g := newTags(t)
	for _, name := range []string{"old", "new"} {
		saved := testarchive.Podman(t, testarchive.Image{Names: []string{"example.com/" + name + ":1"}, Architecture: "amd64", Files: []string{name}})
		g.write("saved.tar", string(saved.Pack(testarchive.Packing{})))
		g.run("fetch --adopt-pause --platform amd64 ./saved.tar -o "+name+".tar", 0)
	}
	g.run("diff old.tar new.tar", 0, "- added `example.com/new:1` of `saved.tar`", "- removed `example.com/old:1` of `saved.tar`")
}

func TestAConflictNamesBothFiles(t *testing.T) {
	g := newTags(t)
	for _, file := range []string{"old.tar", "new.tar"} {
		g.move("a:1")
		g.run(g.in("fetch --adopt-pause ~/a:1 -o ")+file, 0)
	}
	g.run("fetch --adopt-pause ./old.tar ./new.tar -o both.tar", 1, `old.tar"`, `new.tar"`, g.now["a:1"], "keep one")
}

func TestExportNamesArchivesThatAreLeftFromBefore(t *testing.T) {
	g := newTags(t, "gone:1", "kept:1")
	g.run(g.in("fetch --adopt-pause ~/gone:1 ~/kept:1 -o old.tar"), 0)
	g.run(g.in("fetch --adopt-pause ~/kept:1 -o new.tar"), 0)
	g.run("export old.tar -o scan", 0)
	g.run("export new.tar -o scan", 0, "did not make 1 of the archives in scan", "_gone_1_")
}
