package cli

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vbauerster/mpb/v8"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// shell runs command lines in a folder of its own.
type shell struct {
	*testing.T
	stdin string
}

func newShell(t *testing.T) shell {
	testregistry.Isolate(t)
	t.Chdir(t.TempDir())
	return shell{T: t}
}

// run checks the exit status, and that stdout and stderr between them have each of parts.
func (s shell) run(line string, code int, parts ...string) (stdout string) {
	s.Helper()
	var out, errs strings.Builder
	got := Run(s.Context(), strings.Fields(line), strings.NewReader(s.stdin), &out, &errs)
	if got != code || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(out.String()+errs.String(), part) }) {
		s.Fatalf("prebake %s: exit %d, want %d and %q\n%s%s", line, got, code, parts, &out, &errs)
	}
	return out.String()
}

func (s shell) write(name, content string) {
	if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
		s.Fatal(err)
	}
}

func TestFromLockToPush(t *testing.T) {
	s, reg := newShell(t), testregistry.New(t)
	reg.AllowPartialIndexes()
	first, second := testregistry.Multi(t, "first"), testregistry.Multi(t, "second")
	app := reg.Push("app:1", first)
	s.write("prebake.yaml", fmt.Sprintf("pause: %s\nplatforms: [linux/arm64]\nimages: [%s]", reg.Push("pause:1", testregistry.Multi(t, "pause")), app))

	s.run("lock --check", 1, "run `prebake lock` first")
	s.run("lock", 0, "added    "+app, "Wrote prebake.lock")
	s.run("lock --check", 0, "up to date")
	reg.Push("app:1", second)
	s.run("lock --check", 1, "moved    "+app+"  "+testregistry.Digest(t, first)+" -> "+testregistry.Digest(t, second))
	var checked lockReport
	if err := json.Unmarshal([]byte(s.run("lock --check --json", 1)), &checked); err != nil || len(checked.Changes) != 1 {
		t.Errorf("got %+v, %v", checked, err)
	}

	printed := s.run("fetch -o locked.tar.zst", 0, "as locked")
	data, err := os.ReadFile("locked.tar.zst")
	if want := fmt.Sprintf("%x  locked.tar.zst\n", sha256.Sum256(data)); err != nil || printed != want {
		t.Errorf("printed %q, want %q (%v)", printed, want, err)
	}
	s.run("inspect locked.tar.zst --sha256 "+printed[:64], 0, testregistry.Digest(t, first), "linux/arm64", "localhost/kubernetes/pause:latest")
	s.run("fetch -o now.tar --no-lock --json", 0, testregistry.Digest(t, second))
	s.run("inspect now.tar --sha256 "+printed[:64], 1, "checksum")
	s.run("fetch -o more.tar -f prebake.yaml "+reg.Host+"/more:1", 1, "does not fit")
	s.run("push locked.tar.zst "+reg.Host+"/copy", 0, reg.Host+"/copy/app:1@"+testregistry.Digest(t, first))

	s.write("prebake.lock", "<<<<<<< HEAD\n")
	s.run("lock", 0, testregistry.Digest(t, second))
	s.write("prebake.lock", "version: 2\n")
	s.run("lock", 1, "upgrade prebake")
	s.run("cache prune --unused-for 1h", 0, "Removed 0 B")
	s.run("cache prune", 0, "kept 0 B")
}

func TestWrongUsageOfFetch(t *testing.T) {
	s := newShell(t)
	for _, line := range []string{
		"fetch", "fetch -o -", "fetch -o b.tar --platform plan9/amd64", "fetch -o b.tar Busybox", "fetch -o b.tar --pause-image=",
		"fetch -o b.tar --adopt-pause --pause-image a", "fetch -o b.tar --concurrency -1", "inspect", "push b.tar", "images", "cache clear",
	} {
		s.run(line, 2, "--help")
	}
	s.run("fetch -o b.tar -f absent.yaml", 1, "absent.yaml")
}

func TestImagesCommand(t *testing.T) {
	s := newShell(t)
	s.stdin = "kind: Pod\nmetadata: {name: p}\nspec:\n  containers: [{name: z, image: 'z:1'}, {name: a, image: a}, {name: again, image: 'z:1'}]"
	if got := s.run("images -", 0, `warning: <stdin>:4: "a" in Pod/p`); got != "docker.io/library/a:latest\ndocker.io/library/z:1\n" {
		t.Errorf("got %q", got)
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	silent, w := io.Pipe()
	defer w.Close()
	if code := Run(ctx, []string{"images", "-"}, silent, io.Discard, io.Discard); code != 1 {
		t.Errorf("interrupted while waiting for stdin: exit %d", code)
	}
}

func TestProgressInCIIsAFewLines(t *testing.T) {
	for step, want := range map[time.Duration]int{time.Millisecond: 0, time.Minute: 10} {
		var now time.Time
		var lines []string
		p := &progressLines{print: func(line string) { lines = append(lines, line) }, now: func() time.Time { return now }, steps: map[string]*lineState{}}
		for done := range int64(1001) {
			now = now.Add(step)
			p.update(builder.Progress{Step: "downloading", Done: done * 2e6, Total: 2e9})
		}
		if len(lines) != want || want > 0 && lines[want-1] != "downloading: 2.0 GB of 2.0 GB" {
			t.Errorf("got %q", lines)
		}
	}
}

func TestProgressBarsKeepTheLogAndStopHalfWay(t *testing.T) {
	var screen strings.Builder
	b := &progressBars{out: &screen, bars: map[string]*mpb.Bar{}}
	b.update(builder.Progress{Step: "downloading", Done: 1e6, Total: 2e6})
	newLogger(b).Warn("last words")
	b.stop()
	if got := screen.String(); !strings.Contains(got, "warning: last words\n") || !strings.Contains(got, "1.0 MB of 2.0 MB") {
		t.Errorf("got %q", got)
	}
}
