//go:build linux

package daemon

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestLastWordsAreTheLastErrors(t *testing.T) {
	log := "level=error one\nlevel=error two\nlevel=info loading\n\nlevel=warning three\nlevel=debug x\ncontainerd: four\n"
	if got, want := LastWords(log), "level=error two\nlevel=warning three\ncontainerd: four"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCleaningUpKeepsFilesAndLiveSockets(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path must be short
	for _, dir := range []string{"run/empty/deep", "run/dead", "run/live", "run/used"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	dead, deadErr := net.ListenUnix("unix", &net.UnixAddr{Name: "run/dead/s"})
	live, liveErr := net.Listen("unix", "run/live/s")
	if err := errors.Join(deadErr, liveErr, os.WriteFile("run/used/file", nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	defer live.Close()
	dead.SetUnlinkOnClose(false)
	dead.Close()

	removeEmpty("run")
	if left, _ := filepath.Glob("run/*"); !slices.Equal(left, []string{"run/live", "run/used"}) {
		t.Errorf("left: %v", left)
	}
}
