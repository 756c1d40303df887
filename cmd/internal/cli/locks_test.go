package cli

import (
	"os"
	"testing"
)

func (s shell) mkdir(names ...string) {
	s.Helper()
	for _, name := range names {
		if err := os.MkdirAll(name, 0o755); err != nil {
			s.Fatal(err)
		}
	}
}

func TestAnIncludedSpecsLockDecidesTheDigestsOfItsImages(t *testing.T) {
	g := newTags(t, "base:1", "pause:1", "team:1")
	g.mkdir("base")
	g.write("base/prebake.yaml", g.in("pause: ~/pause:1\nimages: [~/base:1]"))
	g.run("lock -f base/prebake.yaml", 0)
	approved, approvedPause := g.now["base:1"], g.now["pause:1"]
	g.move("base:1", "pause:1")
	g.write("prebake.yaml", g.in("include: base/prebake.yaml\nimages: [~/team:1, ~/base:1]"))
	g.write("more.yaml", g.in("images: [~/team:1]"))

	g.run("fetch --json -o images.tar", 0, approved, approvedPause)
	g.run("fetch --json -o images.tar -f base/prebake.yaml -f more.yaml", 0, approved, approvedPause)
	g.run("fetch --json -o images.tar --no-lock", 0, g.now["base:1"])
	g.run("lock", 0)
	g.wantLock("(base:1) (pause:1) team:1")
	g.run(g.in("lock --update ~/base:1"), 1, "the lock of an included spec decides")

	g.run("lock -f base/prebake.yaml", 0)
	g.run("fetch -o images.tar", 1, "the lock of the included spec has "+g.now["base:1"])
	g.run("lock --no-update", 0)
	g.wantLock("base:1 pause:1 team:1")

	g.write("base/prebake.yaml", g.in("pause: ~/pause:1\nimages: [~/base:1, ~/team:1]"))
	g.run("lock", 1, "run `prebake lock` for that spec first")
}

func TestTwoSpecsInAFolderKeepTheirOwnLocks(t *testing.T) {
	for _, first := range []string{"prebake.yaml", "staging.yaml", "gpu.yml"} {
		g := newTags(t, "pause:1")
		g.write("trust.yaml", "trust: [{match: '**', unsigned: true}]")
		g.write(first, g.in("pause: ~/pause:1"))
		g.run("lock -f "+first, 0, "Wrote prebake.lock")
		locked, firstLock := g.now["pause:1"], g.read("prebake.lock")

		g.move("pause:1")
		g.write("gpu.yaml", g.in("pause: ~/pause:1"))
		g.run("lock -f gpu.yaml", 0, "Wrote gpu.lock")
		if g.read("prebake.lock") != firstLock {
			t.Errorf("locking gpu.yaml changed the lock of %s", first)
		}
		g.run("fetch --locked --json -o images.tar -f "+first, 0, locked)
		g.run("fetch --locked --json -o images.tar -f gpu.yaml", 0, g.now["pause:1"])
	}
}

func TestAListDoesNotEmptyTheLockOfTheFoldersSpec(t *testing.T) {
	g := newTags(t, "a:1", "b:1", "pause:1")
	g.write("prebake.yaml", g.in("pause: ~/pause:1\nimages: [~/a:1]"))
	g.run("lock", 0)
	g.write("images.txt", g.in("~/b:1"))
	g.run("lock --adopt-pause --images-from images.txt", 0)
	g.wantLock("a:1 b:1 pause:1")
}

func TestADeadLinkIsNotAnAbsentFile(t *testing.T) {
	g := newTags(t, "pause:1")
	g.write("spec.yaml", g.in("pause: ~/pause:1"))
	for link, lines := range map[string][]string{
		"prebake.lock": {"fetch -o images.tar -f spec.yaml", "lock -f spec.yaml"},
		"prebake.yaml": {g.in("fetch -o images.tar --pause-image ~/pause:1")},
	} {
		if err := os.Symlink("../gone", link); err != nil {
			t.Skip(err)
		}
		for _, line := range lines {
			g.run(line, 1, link+": it is a link")
		}
		if err := os.Remove(link); err != nil {
			t.Fatal(err)
		}
	}
}
