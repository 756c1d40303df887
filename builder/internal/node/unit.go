//go:build linux

package node

import (
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const service = "containerd.service"

// unitDirs are in order of precedence.
func unitDirs() []string {
	return []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}
}

func unitFile(root rootfs.Root, unit string) string {
	for _, dir := range unitDirs() {
		if root.Exists(dir + "/" + unit) {
			return dir + "/" + unit
		}
	}
	return ""
}

// unitFiles returns a unit's file and then its drop-ins, in the order that systemd reads them.
func unitFiles(root rootfs.Root, unit string) []string {
	dropIns := map[string]string{}
	for _, dir := range slices.Backward(unitDirs()) {
		matches, _ := root.Glob(dir + "/" + unit + ".d/*.conf")
		for _, name := range matches {
			dropIns[path.Base(name)] = name
		}
	}
	var files []string
	if main := unitFile(root, unit); main != "" {
		files = append(files, main)
	}
	for _, base := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[base])
	}
	return files
}

// HasService reports whether the node has a containerd.service for the guard to attach to.
func (n *Node) HasService() bool { return unitFile(n.Root, service) != "" }

// unitCommand reads containerd's command line from its unit, which works without a running systemd.
func unitCommand(root rootfs.Root) command {
	var start string
	var envFiles []string
	env := map[string]string{}
	for _, file := range unitFiles(root, service) {
		for key, value := range assignments(root, file) {
			switch key {
			case "ExecStart":
				start = value
			case "EnvironmentFile":
				envFiles = append(envFiles, strings.TrimPrefix(value, "-"))
			case "Environment":
				for _, pair := range words(value) {
					k, v, _ := strings.Cut(pair, "=")
					env[k] = v
				}
			}
		}
	}
	for _, file := range envFiles {
		for key, value := range assignments(root, file) {
			env[key] = strings.Join(words(value), " ")
		}
	}
	args := words(os.Expand(strings.TrimLeft(start, "-+!:"), func(key string) string { return env[key] }))
	// It may follow a wrapper such as env.
	i := slices.IndexFunc(args, func(arg string) bool { return path.Base(arg) == "containerd" })
	if i < 0 {
		return command{}
	}
	binary := args[i]
	if !path.IsAbs(binary) || !root.Exists(binary) {
		binary = ""
	}
	return parseCommand(binary, args[i+1:], "/")
}

// assignments yields the KEY=VALUE lines of a unit or an environment file.
func assignments(root rootfs.Root, file string) func(yield func(key, value string) bool) {
	data, _ := root.ReadFile(file)
	text := strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(string(data))
	return func(yield func(key, value string) bool) {
		for line := range strings.Lines(text) {
			if key, value, ok := strings.Cut(line, "="); ok && !yield(strings.TrimSpace(key), strings.TrimSpace(value)) {
				return
			}
		}
	}
}

// words splits at spaces outside quotes, and drops the quotes.
func words(line string) []string {
	quoted := regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
	all := regexp.MustCompile(`(?:"[^"]*"|'[^']*'|[^\s"'])+`).FindAllString(line, -1)
	for i, word := range all {
		all[i] = quoted.ReplaceAllString(word, "$1$2")
	}
	return all
}
