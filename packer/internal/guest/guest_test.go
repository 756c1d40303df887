//go:build linux

package guest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
)

// local is a guest made of this machine's shell and a temporary folder. The real communicators are tested in test/packer.
type local struct {
	packersdk.Communicator
	bin string
	// keep is how many bytes of an upload arrive, if not 0.
	keep int64
	// output is the read end of the last command's stdout.
	output io.Closer
}

func (l *local) Start(_ context.Context, remote *packersdk.RemoteCmd) error {
	cmd := exec.Command("/bin/sh", "-c", remote.Command)
	cmd.Env = append(os.Environ(), "PATH="+l.bin+":"+os.Getenv("PATH"))
	cmd.Stdin, cmd.Stderr = remote.Stdin, remote.Stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		l.output, err = stdout, cmd.Start()
	}
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(remote.Stdout, stdout)
		_ = cmd.Wait()
		remote.SetExited(cmd.ProcessState.ExitCode())
	}()
	return nil
}

// Upload takes a read error for the end of the file, as Packer does.
func (l *local) Upload(path string, r io.Reader, _ *os.FileInfo) error {
	data, _ := io.ReadAll(r)
	if l.keep > 0 {
		data = data[:l.keep]
	}
	return os.WriteFile(path, data, 0o600)
}

// newLocal returns a guest whose login passes for root. Each of programs is a name and a script.
func newLocal(t *testing.T, programs map[string]string) *local {
	l := &local{bin: t.TempDir()}
	for _, set := range []map[string]string{{"id": "echo 'uid=0(root)'", "chown": "", "sync": ""}, programs} {
		for name, script := range set {
			must(t, os.WriteFile(filepath.Join(l.bin, name), []byte("#!/bin/sh\n"+script), 0o755))
		}
	}
	return l
}

func newStage(t *testing.T, l *local) *Stage {
	g, err := Connect(t.Context(), l, Become{})
	must(t, err)
	s, err := g.Stage(t.Context(), t.TempDir(), 1)
	must(t, err)
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func wantGone(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("%s is left behind (%v)", path, err)
	}
}

func TestConnect(t *testing.T) {
	g, err := Connect(t.Context(), newLocal(t, map[string]string{"uname": `printf 'Welcome!\r\nLinux aarch64\r\n'`}), Become{})
	if err != nil || g.Arch != "arm64" {
		t.Fatalf("behind a banner: %+v, %v", g, err)
	}
	_, err = Connect(t.Context(), newLocal(t, map[string]string{"uname": "echo Darwin arm64"}), Become{})
	wantError(t, err, "must be Linux")

	user := newLocal(t, map[string]string{"id": "echo 'uid=1000(me)'", "sudo": "echo 'sudo: a password is required' >&2; exit 1"})
	_, err = Connect(t.Context(), user, Become{})
	wantError(t, err, "a password is required: allow sudo without a password")
	_, err = Connect(t.Context(), user, Become{Command: "env"})
	wantError(t, err, "did not run as root")
}

func TestCheckPath(t *testing.T) {
	for _, dir := range []string{"", "tmp", "/a b", "/a;b", "/$HOME", "/a'b", "/a\n", "/`x`", "/a*"} {
		wantError(t, CheckPath(dir), "absolute path of")
	}
	must(t, CheckPath("/home/ec2-user/.stage_1"))
}

func TestStageNeedsRoom(t *testing.T) {
	g, err := Connect(t.Context(), newLocal(t, nil), Become{})
	must(t, err)
	parent := t.TempDir()
	_, err = g.Stage(t.Context(), parent, 1<<60)
	wantError(t, err, "is needed")
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestIncompleteUploadsFail(t *testing.T) {
	l := newLocal(t, nil)
	s := newStage(t, l)
	wantError(t, s.Put(t.Context(), "f", iotest.ErrReader(errors.New("bad sector")), 5), "bad sector")
	wantError(t, s.Put(t.Context(), "f", strings.NewReader("abc"), 5), "2 bytes early")
	l.keep = 2
	wantError(t, s.PutText(t.Context(), "f", "abcde"), "arrived damaged")
}

func TestTextStaysText(t *testing.T) {
	s := newStage(t, newLocal(t, nil))
	secrets, err := s.g.makeStage(t.Context(), t.TempDir())
	must(t, err)
	const text = "it's \"$(echo x)\" `echo y` $HOME \\n; *\nmore"
	report := filepath.Join(t.TempDir(), "a $report")
	must(t, os.WriteFile(report, []byte("receipt\n"), 0o644))
	must(t, s.PutText(t.Context(), "program", "#!/bin/sh\nprintf '%s\\n' \"$#\" \"$1\" \"$SECRET\"; printf 'a \\\\log' >&2"))

	var log []string
	out, err := s.Run(t.Context(), Job{
		Program: "program", Args: []string{text, ""}, Env: map[string]string{"SECRET": text}, Secrets: secrets, Report: report,
		Log: func(line string) { log = append(log, line) },
	})
	must(t, err)
	if want := "2\n" + text + "\n" + text + "\n"; string(out.Stdout) != want || string(out.Report) != "receipt\n" {
		t.Errorf("got stdout %q and report %q", out.Stdout, out.Report)
	}
	if len(log) != 1 || log[0] != `a \log` {
		t.Errorf("got log %q", log)
	}
	wantGone(t, s.dir)
	wantGone(t, secrets.dir)
}

func TestAJobThatFailsGivesBackItsStdout(t *testing.T) {
	s := newStage(t, newLocal(t, nil))
	must(t, s.PutText(t.Context(), "program", "#!/bin/sh\necho why; exit 3"))
	out, err := s.Run(t.Context(), Job{Program: "program", Report: "/etc/passwd", Log: func(line string) { t.Errorf("logged %q", line) }})
	wantError(t, err, "exit status 3")
	if string(out.Stdout) != "why\n" || out.Report != nil {
		t.Errorf("got stdout %q and report %q", out.Stdout, out.Report)
	}
	wantGone(t, s.dir)
}

func TestAJobStopsInGoodOrder(t *testing.T) {
	for _, how := range []string{"cancelled", "disconnected"} {
		t.Run(how, func(t *testing.T) {
			l := newLocal(t, nil)
			s := newStage(t, l)
			stopped := filepath.Join(t.TempDir(), "stopped")
			must(t, s.PutText(t.Context(), "program", `#!/bin/sh
				trap 'echo stopping >&2 && touch "$1"; exit 1' TERM
				echo started >&2
				for i in $(seq 600); do sleep 0.1; done`))
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := s.Run(ctx, Job{Program: "program", Args: []string{stopped}, Log: func(string) {
				if how == "cancelled" {
					cancel()
				} else {
					_ = l.output.Close()
				}
			}})
			if err == nil || errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("got error %v", err)
			}
			_, err = os.Stat(stopped)
			must(t, err)
			wantGone(t, s.dir)
		})
	}
}

func TestAJobGetsEveryByteOfItsInput(t *testing.T) {
	s := newStage(t, newLocal(t, nil))
	if !s.g.TakesInput(t.Context()) {
		t.Fatal("a pipe is taken for something that carries no input")
	}
	input := make([]byte, 1<<20)
	for i := range input {
		input[i] = byte(i)
	}
	must(t, s.PutText(t.Context(), "program", "#!/bin/sh\nexec sha256sum"))
	out, err := s.Run(t.Context(), Job{Program: "program", Input: bytes.NewReader(input), Log: func(line string) { t.Errorf("logged %q", line) }})
	must(t, err)
	if want := fmt.Sprintf("%x  -\n", sha256.Sum256(input)); string(out.Stdout) != want {
		t.Errorf("got %q, want %q", out.Stdout, want)
	}
}

func TestInputThatDoesNotArriveDirectlyIsNotReliedOn(t *testing.T) {
	comm := newLocal(t, map[string]string{"direct": `exec "$@"`, "deaf": `exec "$@" </dev/null`, "logging": `cat | "$@"`})
	for become, want := range map[string]bool{"direct": true, "deaf": false, "logging": false} {
		g := &Guest{comm: comm, become: Become{Command: become}}
		if got := g.TakesInput(t.Context()); got != want {
			t.Errorf("%s: got %t", become, got)
		}
	}
}

func TestReadTextLeavesOutWhatTheLoginSays(t *testing.T) {
	g := &Guest{comm: newLocal(t, map[string]string{"noisy": `printf 'no newline'; exec "$@"`}), become: Become{Command: "noisy"}}
	file := filepath.Join(t.TempDir(), "file")
	_, err := g.ReadText(t.Context(), file)
	wantError(t, err, "no newline")
	must(t, os.WriteFile(file, []byte("one\n\n  two"), 0o644))
	if text, err := g.ReadText(t.Context(), file); err != nil || text != "one\n\n  two" {
		t.Errorf("got %q, %v", text, err)
	}
}

// throughChroot passes a command on as Packer's chroot communicator does: in Go's quotes, through one more shell.
type throughChroot struct{ *local }

func (c throughChroot) Start(ctx context.Context, remote *packersdk.RemoteCmd) error {
	remote.Command = "/bin/sh -c " + strconv.Quote(remote.Command)
	return c.local.Start(ctx, remote)
}

func TestTheGuestsFilesAreFoundUnderOddNames(t *testing.T) {
	comm := newLocal(t, nil)
	stage := newStage(t, comm)
	for _, stage.g.comm = range []packersdk.Communicator{comm, throughChroot{comm}} {
		for _, name := range []string{"my root", "a;b&c|d", `"a"\b`, "(*) #1 ~ {a,b} 100%s!", "rüt"} {
			file := filepath.Join(t.TempDir(), name)
			must(t, os.WriteFile(file, []byte(name), 0o644))
			if text, err := stage.g.ReadText(t.Context(), file); err != nil || text != name {
				t.Errorf("%T: reading %s gave %q, %v", stage.g.comm, name, text, err)
			}
			want := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
			if sum, err := stage.Copy(t.Context(), "copy", file); err != nil || sum != want {
				t.Errorf("%T: copying %s gave %q, %v", stage.g.comm, name, sum, err)
			}
		}
	}
}

func TestANameThatAShellWouldReadIsNotSent(t *testing.T) {
	stage := newStage(t, newLocal(t, nil))
	for _, name := range []string{"/a'b", "/$(id)", "/`id`", "/a\nb", "-n"} {
		_, err := stage.g.ReadText(t.Context(), name)
		wantError(t, err, "cannot be named in a command")
		_, err = stage.Copy(t.Context(), "copy", name)
		wantError(t, err, "cannot be named in a command")
	}
}
