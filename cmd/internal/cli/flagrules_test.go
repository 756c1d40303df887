package cli

import (
	"os"
	"testing"
)

func TestAnEmptyFlagIsWrongUsage(t *testing.T) {
	s := newShell(t)
	for line, flag := range map[string]string{
		"inspect absent.tar --sha256=":                        "--sha256",
		"install absent.tar --sha256=":                        "--sha256",
		"volume -o data.img absent.tar --sha256=":             "--sha256",
		"join -o whole.tar absent.tar delta.tar --sha256=":    "--sha256",
		"export -o scan absent.tar --sha256=":                 "--sha256",
		"push absent.tar 127.0.0.1:1 --sha256=":               "--sha256",
		"install absent.tar --prune --group=":                 "--group",
		"lock -f absent.yaml --images-from=a --images-from=":  "--images-from",
		"fetch -f absent.yaml -o images.tar --manifests=":     "--manifests",
		"fetch -f absent.yaml -o images.tar --manifests-all=": "--manifests-all",
	} {
		s.run(line, 2, flag+" is empty")
	}
}

func TestWhatTheFirstReleaseTookEmptyStillMayBe(t *testing.T) {
	s := newShell(t)
	s.run("install absent.tar --root= --config= --address= --flavor= --verify= --group=/", 2, `"/"`) // the group stops it short of this machine
	s.run("push absent.tar 127.0.0.1:1 --file=", 1, "absent.tar")
	s.run("lock -f absent.yaml --cache-dir=", 1, "absent.yaml")
}

func TestASecondValueDoesNotDropTheFirst(t *testing.T) {
	s := newShell(t)
	for _, line := range []string{
		"inspect absent.tar --trust strict.yaml --trust lax.yaml",
		"fetch -f absent.yaml -o images.tar --since a.tar --since b.tar",
		"coverage absent.yaml --against a.tar --against b.tar",
		"install absent.tar --group a --group b",
		"volume absent.tar -o data.img --platform amd64 --platform arm64",
	} {
		s.run(line, 2, "give it only once")
	}
	s.write("team.yaml", "version: 1")
	s.run("push -f base.yaml -f team.yaml absent.tar 127.0.0.1:1", 1, "base.yaml")
}

func TestAnOutputDoesNotReplaceAnInput(t *testing.T) {
	g := newTags(t, "a:1", "pause:1")
	g.write("prebake.yaml", g.in("pause: ~/pause:1"))
	g.write("images.txt", g.in("~/a:1"))
	g.run("lock", 0)
	g.run("fetch -o images.tar", 0)
	for _, c := range []struct {
		line, file string
		code       int
		want       string
	}{
		{"lock --lock-file prebake.yaml", "prebake.yaml", 1, "may be something else"},
		{"lock --lock-file images.tar", "images.tar", 1, "may be something else"},
		{"fetch -o ./prebake.yaml", "prebake.yaml", 2, "would replace"},
		{"fetch -o prebake.lock", "prebake.lock", 2, "would replace"},
		{"fetch --no-lock -f prebake.yaml --images-from images.txt -o images.txt", "images.txt", 2, "would replace"},
	} {
		before := g.read(c.file)
		g.run(c.line, c.code, c.want)
		if g.read(c.file) != before {
			t.Errorf("%s changed %s", c.line, c.file)
		}
	}

	g.write("prebake.lock", "<<<<<<< HEAD\n")
	g.run("lock", 0, "Wrote")
	g.write("from-mktemp", "")
	g.run("lock --lock-file from-mktemp", 0, "Wrote")
}

func (s shell) read(name string) string {
	s.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		s.Fatal(err)
	}
	return string(data)
}
