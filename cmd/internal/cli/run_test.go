package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

const onePod = "kind: Pod\napiVersion: v1\nmetadata: {name: a}\nspec: {containers: [{name: a, image: 'example.com/a:1'}]}\n"

func TestWithJSONAFailureIsAnObject(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent.yaml")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx    context.Context
		args   []string
		status int
		kind   string
	}{
		{t.Context(), []string{"images", "--json", absent}, 1, "not_found"},
		{t.Context(), []string{"diff", "--json", os.DevNull, os.DevNull}, 1, "other"},
		{cancelled, []string{"images", "--json", absent}, 1, "interrupted"},
		{t.Context(), []string{"install", "--json"}, 2, "usage"},
		{t.Context(), []string{"install", "--flavor=<none>", "--json", absent}, 2, "usage"},
		{t.Context(), []string{"fetch", "--json", "--output="}, 2, "usage"},
	} {
		var stdout, stderr strings.Builder
		status := Run(c.ctx, c.args, nil, &stdout, &stderr)
		var got map[string]map[string]string
		if err := json.Unmarshal([]byte(stdout.String()), &got); err != nil {
			t.Fatalf("%q: %v in:\n%s", c.args, err, &stdout)
		}
		if status != c.status || got["error"]["kind"] != c.kind {
			t.Errorf("%q: exit %d and %s, want %d and kind %s", c.args, status, &stdout, c.status, c.kind)
		}
		if want := "prebake: " + got["error"]["message"] + "\n"; !strings.HasPrefix(stderr.String(), want) {
			t.Errorf("%q: stderr is %q, want %q", c.args, &stderr, want)
		}
	}
}

func TestWithoutJSONAFailureLeavesStdoutEmpty(t *testing.T) {
	for _, args := range []string{"images absent.yaml", "images --json=false absent.yaml", "install"} {
		var stdout strings.Builder
		if status := Run(t.Context(), strings.Fields(args), nil, &stdout, io.Discard); status == 0 || stdout.Len() > 0 {
			t.Errorf("%s: exit %d, and stdout %q", args, status, &stdout)
		}
	}
}

func TestAFailureJoinsAPartialResult(t *testing.T) {
	var stdout strings.Builder
	failed := failureOf(t.Context(), fmt.Errorf("restoring <a>: %w", builder.ErrDiskFull))
	printJSON(&checkedWriter{w: &stdout}, []byte(`{"repairs": [{"image": "a"}]}`), failed)
	want := `{"error":{"kind":"disk_full","message":"restoring<a>:disk_full"},"repairs":[{"image":"a"}]}`
	if got := strings.Join(strings.Fields(stdout.String()), ""); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if failed := failureOf(t.Context(), errReported); failed != nil {
		t.Errorf("a verdict became the failure %v", failed)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAFailedWriteToStdoutExits1(t *testing.T) {
	for _, args := range []string{"images -", "images --json -", "--version", "--help", "install --help", "completion bash"} {
		var stderr strings.Builder
		status := Run(t.Context(), strings.Fields(args), strings.NewReader(onePod), fullDisk{}, &stderr)
		if status != 1 || !strings.Contains(stderr.String(), syscall.ENOSPC.Error()) {
			t.Errorf("%s: exit %d, and stderr %q", args, status, &stderr)
		}
	}
}
