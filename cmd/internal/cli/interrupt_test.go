//go:build unix

package cli

import (
	"context"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A pipe, as from <(kubectl get …), stands for any input that is long in coming.
func TestASignalEndsACommandThatIsStillReading(t *testing.T) {
	for _, line := range []string{
		"images PIPE",
		"coverage --against PIPE deploy",
		"fetch -o b.tar -f PIPE",
		"fetch -o b.tar --manifests PIPE",
		"lock --images-from PIPE",
		"push -f PIPE b.tar 127.0.0.1:1",
		"diff PIPE PIPE",
		"inventory PIPE",
		"inspect PIPE",
		"inspect --trust PIPE b.tar",
		"push PIPE 127.0.0.1:1",
		"export -o out PIPE",
		"join -o b.tar PIPE PIPE",
		"fetch -o b.tar --adopt-pause --since PIPE 127.0.0.1:1/app:1",
	} {
		t.Run(line+", before anyone writes", func(t *testing.T) { signalWhileReading(t, line, false) })
		t.Run(line+", with a silent writer", func(t *testing.T) { signalWhileReading(t, line, true) })
	}
}

func signalWhileReading(t *testing.T, line string, hasWriter bool) {
	t.Chdir(t.TempDir())
	if err := syscall.Mkfifo("PIPE", 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, signal := context.WithCancel(t.Context())
	defer signal()
	var stdout strings.Builder
	ended := make(chan int, 1)
	go func() { ended <- Run(ctx, append(strings.Fields(line), "--json"), nil, &stdout, io.Discard) }()

	if hasWriter {
		writer, err := os.OpenFile("PIPE", os.O_WRONLY, 0) // returns once the command has opened it
		if err != nil {
			t.Fatal(err)
		}
		defer writer.Close()
	}
	time.Sleep(50 * time.Millisecond) // so that the signal finds it waiting
	signal()
	select {
	case status := <-ended:
		if status != 1 || !strings.Contains(stdout.String(), `"kind": "interrupted"`) {
			t.Errorf("exit %d: %s", status, &stdout)
		}
	case <-time.After(10 * time.Second):
		t.Error("it goes on waiting")
	}
}
