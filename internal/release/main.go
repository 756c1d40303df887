// Command release is what make runs to build, install and archive the plugin and the CLI.
// It is a Go program so that the result is the same on every host. Run it from the top of the checkout.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/hashicorp/packer-plugin-sdk/pathing"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/version"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run() error {
	var (
		name      = flag.String("version", "", "the version, such as v1.2.3 (default "+version.Development+")")
		guests    = flag.String("guests", "amd64 arm64", "the architectures whose linux CLI the plugin embeds")
		platforms = flag.String("platforms", "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64", "what dist builds for")
		fips      = flag.Bool("fips", false, "build with Go's FIPS 140-3 module")
		out       = flag.String("out", "", "the folder to write to; for install, Packer's plugin folder by default")
	)
	flag.Parse()
	if *name != "" && version.Normalize(*name) != strings.TrimPrefix(*name, "v") {
		return fmt.Errorf("version %q: Packer accepts only X.Y.Z and X.Y.Z-dev", *name)
	}
	work, err := os.MkdirTemp("", "prebake-release-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	c := &compiler{version: version.Normalize(*name), guests: strings.Fields(*guests), fips: *fips, work: work}

	switch flag.Arg(0) {
	case "build":
		return build(c, *out)
	case "install":
		if *name == "" {
			// A -dev version meets no required_plugins block in Packer 1.9, and sends "packer init" to GitHub in all.
			c.version = strings.TrimSuffix(c.version, "-dev")
		}
		return install(c, *out)
	case "dist":
		return dist(c, strings.Fields(*platforms), *out)
	default:
		return fmt.Errorf("unknown command %q: use build, install or dist", flag.Arg(0))
	}
}

var host = platform{runtime.GOOS, runtime.GOARCH}

func build(c *compiler, out string) error {
	for _, name := range []string{cli, plugin} {
		program, err := c.program(name, host)
		if err != nil {
			return err
		}
		if err := write(filepath.Join(out, name+host.exe()), program, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// install uses the one layout that every Packer from 1.9 on loads. Only later ones have "plugins install --path".
func install(c *compiler, out string) error {
	dir, err := pluginDir(out)
	if err != nil {
		return err
	}
	program, err := c.program(plugin, host)
	if err != nil {
		return err
	}
	file := filepath.Join(dir, "github.com", "packerpluginprebake", "prebake", c.pluginName(host)+host.exe())
	if err := write(file, program, 0o755); err != nil {
		return err
	}
	return write(file+"_SHA256SUM", []byte(checksum(program)), 0o644)
}

// pluginDir returns the folder that was asked for, or else Packer's.
func pluginDir(asked string) (string, error) {
	if asked != "" {
		return asked, nil
	}
	if dirs := filepath.SplitList(os.Getenv("PACKER_PLUGIN_PATH")); len(dirs) > 0 {
		return dirs[0], nil
	}
	dir, err := pathing.ConfigDir()
	return filepath.Join(dir, "plugins"), err
}

// write replaces a file in one step, so that it may be running.
func write(file string, data []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(file), "."+filepath.Base(file)+".new")
	defer os.Remove(temp)
	if err := os.WriteFile(temp, data, mode); err != nil {
		return err
	}
	if err := os.Rename(temp, file); err != nil {
		return err
	}
	fmt.Println("wrote", file)
	return nil
}
