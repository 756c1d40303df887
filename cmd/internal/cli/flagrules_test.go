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
		"list --root=":                                        "--root",
		"push absent.tar 127.0.0.1:1 --file=":                 "--file",
		"install absent.tar --prune --group=":                 "--group",
		"lock -f absent.yaml --images-from=a --images-from=":  "--images-from",
		"fetch -f absent.yaml -o images.tar --manifests=":     "--manifests",
		"fetch -f absent.yaml -o images.tar --manifests-all=": "--manifests-all",
	} {
		s.run(line, 2, flag+" is empty")
	}
}

func TestAFlagWithADetectedDefaultMayBeEmpty(t *testing.T) {
	s := newShell(t)
	s.run("install absent.tar --config= --address= --flavor= --verify= --group=/", 2, `"/"`) // the group stops it short of this machine
	s.run("lock -f absent.yaml --cache-dir=", 1, "absent.yaml")
}

func TestASecondValueDoesNotDropTheFirst(t *testing.T) {
	s := newShell(t)
	for _, line := range []string{
		"inspect absent.tar --trust strict.yaml --trust lax.yaml",
		"fetch -f absent.yaml -o images.tar --since a.tar --since b.tar",
		"coverage absent.yaml --against a.tar --against b.tar",
		"install absent.tar --group a --group b",
		"inspect absent.tar --sha256 a --sha256 b",
		"lock --lock-file a.lock --lock-file b.lock",
		"volume absent.tar -o data.img --platform amd64 --platform arm64",
	} {
		s.run(line, 2, "give it only once")
	}
	s.write("team.yaml", "version: 1")
	s.run("push -f base.yaml -f team.yaml absent.tar 127.0.0.1:1", 1, "base.yaml")
}

func (s shell) read(name string) string {
	s.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		s.Fatal(err)
	}
	return string(data)
}
