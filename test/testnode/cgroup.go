//go:build linux

package testnode

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// cgroups are a node's own folder in each hierarchy. Without them, nodes that run side by side
// would take each other's processes for their own.
type cgroups []string

func newCgroups() (cgroups, error) {
	mounts, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return nil, err
	}
	name := "prebake-test-" + rand.Text()[:10]
	var groups cgroups
	for line := range strings.Lines(string(mounts)) {
		f := strings.Fields(line)
		if !strings.HasPrefix(f[2], "cgroup") || !strings.HasPrefix(f[1], "/sys/fs/cgroup") {
			continue
		}
		dir := filepath.Join(f[1], name)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			groups.remove()
			return nil, err
		}
		groups = append(groups, dir)
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} { // empty at first on cgroup v1
			if value, err := os.ReadFile(filepath.Join(f[1], file)); err == nil {
				_ = os.WriteFile(filepath.Join(dir, file), value, 0o644)
			}
		}
	}
	return groups, nil
}

// enter returns shell commands that move the shell into the groups.
func (c cgroups) enter() string {
	var script strings.Builder
	for _, dir := range c {
		fmt.Fprintf(&script, "echo $$ >%s/cgroup.procs; ", dir)
	}
	return script.String()
}

func (c cgroups) remove() {
	var dirs []string
	for _, top := range c {
		_ = filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	for _, dir := range slices.Backward(dirs) {
		_ = os.Remove(dir)
	}
}
