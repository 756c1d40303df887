package systemd

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// FuzzUnit holds a command to being resolved or refused, and to giving way to a drop-in that replaces it.
func FuzzUnit(f *testing.F) {
	f.Add("[Service]\nEnvironmentFile=-/env\nExecStart=/bin/d $FLAGS --root=${ROOT} $$\n", "FLAGS=\"-a 'b c'\"\nROOT=/r\n")
	f.Add("\ufeff[Service]\r\nExecStart=-@/bin/d name \\\r\n# between\r\n  --config \"/a b\"\\", "")
	f.Add("[Service]\nEnvironment=\"A=%h\" B\nExecStart=:/bin/d $A\nWorkingDirectory=-~\n[Install", "=\n;\n\\")
	f.Add("[Service]\nEnvironmentFile=/[\nExecStart=@\nExecStart='", "\x00")
	f.Add("[Service]\nEnvironmentFile=/env\nExecStart=/bin/d ${A}\n", "A=%t/run")
	f.Fuzz(func(t *testing.T, unit, env string) {
		dir := t.TempDir()
		write := func(name, text string) {
			if err := os.MkdirAll(filepath.Dir(dir+name), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(dir+name, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		write("/etc/systemd/system/d.service", unit)
		write("/env", env)
		command, err := ReadCommand(rootfs.Root(dir), "d.service")
		if err != nil {
			return
		}
		if slices.ContainsFunc(command.Args, needsSystemd) {
			t.Errorf("%q is not resolved", command.Args)
		}

		write("/etc/systemd/system/d.service.d/last.conf", "[Service]\nExecStart=\nExecStart=/bin/other 'a b'\n")
		replaced, err := ReadCommand(rootfs.Root(dir), "d.service")
		// The other settings of a unit that runs nothing are not read, and may be refused now.
		if err != nil && len(command.Args) == 0 {
			return
		}
		if !slices.Equal(replaced.Args, []string{"/bin/other", "a b"}) {
			t.Errorf("with the drop-in: %q, %v", replaced.Args, err)
		}
	})
}
