package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/guardzip"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/version"
)

const (
	cli    = "prebake"
	plugin = "packer-plugin-prebake"
	guard  = "prebake-guard"
	// guest is the CLI as the plugin embeds it.
	guest = "prebake-for-guest"

	// fipsModule is the frozen version of Go's cryptographic module that -fips selects.
	fipsModule = "v1.0.0"
)

type platform struct{ os, arch string }

func (p platform) exe() string {
	if p.os == "windows" {
		return ".exe"
	}
	return ""
}

type compiler struct {
	version string
	guests  []string
	fips    bool
	work    string
}

// pluginName is how Packer wants the plugin's file and archive named. x5.0 is the plugin protocol.
func (c *compiler) pluginName(p platform) string {
	return fmt.Sprintf("%s_v%s_x5.0_%s_%s", plugin, c.version, p.os, p.arch)
}

// goCommand prepares go build or go list for a program, so that both see the same packages.
func (c *compiler) goCommand(name string, p platform, args ...string) *exec.Cmd {
	pkg := "./cmd/" + name
	switch name {
	case cli:
		args = append(args, "-tags", version.CLITags)
	case guest:
		args, pkg = append(args, "-tags", version.GuestTags), "./cmd/"+cli
	case guard:
		args, pkg = append(args, "-tags", version.CLITags), guardzip.Package
	}
	fips := "off"
	if c.fips {
		fips = fipsModule
	}
	cmd := exec.Command("go", append(args, pkg)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.os, "GOARCH="+p.arch, "GOAMD64=v1", "GOARM64=v8.0", "GOFIPS140="+fips)
	cmd.Stderr = os.Stderr
	return cmd
}

// program returns the CLI or the plugin, and compiles each only once.
func (c *compiler) program(name string, p platform) ([]byte, error) {
	file := filepath.Join(c.work, name+"_"+p.os+"_"+p.arch)
	if program, err := os.ReadFile(file); err == nil {
		return program, nil
	}
	args := []string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w " + version.LinkerFlag(c.version), "-o", file}
	if name == plugin {
		overlay, err := c.guestsOverlay()
		if err != nil {
			return nil, err
		}
		args = append(args, "-overlay", overlay)
	}
	fmt.Printf("building %s %s for %s/%s\n", name, c.version, p.os, p.arch)
	if err := c.goCommand(name, p, args...).Run(); err != nil {
		return nil, fmt.Errorf("building %s: %w", name, err)
	}
	program, err := os.ReadFile(file)
	if err != nil || name != cli && name != guest || p.os != "linux" {
		return program, err
	}
	program, err = c.withGuard(program, p)
	if err != nil {
		return nil, err
	}
	return program, os.WriteFile(file, program, 0o755)
}

// withGuard puts the guard's small program into the CLI, which has all of its packages, and so their licences.
func (c *compiler) withGuard(program []byte, p platform) ([]byte, error) {
	small, err := c.program(guard, p)
	if err != nil {
		return nil, err
	}
	return guardzip.Append(program, small)
}

// guestsOverlay returns the build overlay that shows the guests' programs in the plugin's embedded folder.
// It makes that only once.
func (c *compiler) guestsOverlay() (string, error) {
	overlayFile := filepath.Join(c.work, "overlay.json")
	if _, err := os.Stat(overlayFile); err == nil {
		return overlayFile, nil
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return "", err
	}
	files := map[string]string{}
	for _, arch := range c.guests {
		program, err := c.program(guest, platform{"linux", arch})
		if err != nil {
			return "", err
		}
		name := "prebake-linux-" + arch + ".zst"
		file := filepath.Join(c.work, name)
		// EncodeAll records the size, which the plugin needs before it uploads.
		if err := os.WriteFile(file, encoder.EncodeAll(program, nil), 0o644); err != nil {
			return "", err
		}
		files[filepath.Join("packer", "internal", "guestbin", "embedded", name)] = file
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{files})
	if err != nil {
		return "", err
	}
	return overlayFile, os.WriteFile(overlayFile, overlay, 0o644)
}
