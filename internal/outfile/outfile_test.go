package outfile

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("the folder has %q, want %q", got, want)
	}
}

func TestAFileAppearsWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "out")
	must(t, os.WriteFile(path, []byte("old"), 0o600))
	before, err := os.Stat(path)
	must(t, err)
	for _, want := range []string{"old", "new"} {
		f, err := Create(path)
		must(t, err)
		_, err = f.Write([]byte("new"))
		must(t, err)
		if want == "new" {
			must(t, f.Commit())
		}
		f.Discard()
		got, err := os.ReadFile(path)
		must(t, err)
		after, err := os.Stat(path)
		must(t, err)
		if string(got) != want || after.Mode() != before.Mode() {
			t.Errorf("got %q with the mode %s, want %q", got, after.Mode(), want)
		}
		wantFiles(t, dir, "out")
	}
}

func TestTheNextRunRemovesOnlyAbandonedFiles(t *testing.T) {
	dir := t.TempDir()
	killed, err := newNamedPartial(filepath.Join(dir, "killed"), publicMode)
	must(t, err)
	must(t, killed.file.Close())
	running, err := newNamedPartial(filepath.Join(dir, "running"), publicMode)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "another.partial"), nil, 0o644))

	next, err := Create(filepath.Join(dir, "next"))
	must(t, err)
	must(t, next.Commit())
	must(t, running.commit())
	wantFiles(t, dir, "another.partial", "next", "running")
}
