// Package systemd reads a node's unit files, which needs no running systemd, and asks the one that runs.
// It uses nothing that systemd 219, as on AL2, lacks.
package systemd

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// unitDirs are in order of precedence.
func unitDirs() []string {
	return []string{
		"/etc/systemd/system.control", "/run/systemd/system.control", "/run/systemd/transient", "/run/systemd/generator.early",
		"/etc/systemd/system", "/run/systemd/system", "/run/systemd/generator",
		"/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system", "/run/systemd/generator.late",
	}
}

func mainFile(root rootfs.Root, unit string) string {
	for _, dir := range unitDirs() {
		if root.Exists(dir + "/" + unit) {
			return dir + "/" + unit
		}
	}
	return ""
}

// Installed reports whether the node has a unit.
func Installed(root rootfs.Root, unit string) bool {
	return mainFile(root, unit) != ""
}

// Files returns a unit's file and then its drop-ins, in the order that systemd reads them.
func Files(root rootfs.Root, unit string) []string {
	dropIns := map[string]string{}
	for _, dir := range slices.Backward(unitDirs()) {
		for _, name := range root.List(dir + "/" + unit + ".d") {
			if strings.HasSuffix(name, ".conf") {
				dropIns[name] = dir + "/" + unit + ".d/" + name
			}
		}
	}
	var files []string
	if main := mainFile(root, unit); main != "" {
		files = append(files, main)
	}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	return files
}

// service has the values of each key of a unit's [Service] section, in order.
type service map[string][]string

func readService(root rootfs.Root, unit string) (service, error) {
	settings := service{}
	for _, file := range Files(root, unit) {
		data, err := root.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a link to /dev/null leads nowhere in a tree
			return nil, err
		}
		for _, a := range assignments(string(data)) {
			switch {
			case a.section != "[Service]":
			case a.value == "":
				delete(settings, a.key)
			default:
				settings[a.key] = append(settings[a.key], a.value)
			}
		}
	}
	return settings, nil
}

// Values returns those that a key of a unit's [Service] section ends up with. A unit that cannot be read has none.
func Values(root rootfs.Root, unit, key string) []string {
	settings, _ := readService(root, unit)
	return settings[key]
}

// Runs reports whether one of the commands that a key of a unit ends up with contains text.
func Runs(root rootfs.Root, unit, key, text string) bool {
	return slices.ContainsFunc(Values(root, unit, key), func(command string) bool { return strings.Contains(command, text) })
}

// EnvironmentFiles returns the files that a unit takes variables from.
func EnvironmentFiles(root rootfs.Root, unit string) []string {
	var files []string
	for _, file := range Values(root, unit, "EnvironmentFile") {
		files = append(files, strings.TrimPrefix(file, "-"))
	}
	return files
}

// Command is what a unit runs.
type Command struct {
	// Args starts with the program. It is empty if the unit runs nothing, or does not exist.
	Args []string
	Dir  string
}

// ReadCommand returns a unit's ExecStart, with its variables filled in. It returns an error for whatever
// only a running systemd could resolve.
func ReadCommand(root rootfs.Root, unit string) (Command, error) {
	settings, err := readService(root, unit)
	if err != nil {
		return Command{}, err
	}
	starts := settings["ExecStart"]
	if len(starts) == 0 {
		return Command{}, nil
	}
	if len(starts) > 1 {
		return Command{}, errors.New("it has several ExecStart lines")
	}
	for _, key := range []string{"RootDirectory", "RootImage", "BindPaths", "BindReadOnlyPaths", "TemporaryFileSystem", "PassEnvironment"} {
		if len(settings[key]) > 0 {
			return Command{}, fmt.Errorf("it has %s", key)
		}
	}
	env, err := environment(root, settings)
	if err != nil {
		return Command{}, err
	}
	args, err := commandWords(starts[0], env)
	if err != nil {
		return Command{}, err
	}
	command := Command{Args: args, Dir: "/"}
	if dirs := settings["WorkingDirectory"]; len(dirs) > 0 {
		command.Dir = strings.TrimPrefix(dirs[len(dirs)-1], "-")
	}
	if !path.IsAbs(command.Dir) || needsSystemd(command.Dir) {
		return Command{}, fmt.Errorf("its WorkingDirectory is %q", command.Dir)
	}
	return command, nil
}

func environment(root rootfs.Root, settings service) (map[string]string, error) {
	env := map[string]string{}
	for _, line := range settings["Environment"] {
		for _, pair := range words(line) {
			key, value, _ := strings.Cut(pair, "=")
			env[key] = value
		}
	}
	for _, setting := range settings["EnvironmentFile"] {
		pattern, optional := strings.CutPrefix(setting, "-")
		if needsSystemd(pattern) {
			return nil, fmt.Errorf("its EnvironmentFile is %q", pattern)
		}
		files, err := root.Glob(pattern)
		if err != nil {
			return nil, err
		}
		if len(files) == 0 && !optional {
			return nil, fmt.Errorf("its EnvironmentFile %s does not exist yet", pattern)
		}
		for _, file := range files {
			data, err := root.ReadFile(file)
			if err != nil {
				return nil, err
			}
			for _, a := range assignments(string(data)) {
				env[a.key] = unquote(a.value)
			}
		}
	}
	return env, nil
}

// commandWords splits a command line. As in systemd, $NAME on its own becomes several words, and ${NAME} stays in one.
func commandWords(line string, env map[string]string) ([]string, error) {
	bare := strings.TrimLeft(line, "-+!:@")
	prefixes := line[:len(line)-len(bare)]
	split := words(bare)
	if strings.Contains(prefixes, "@") && len(split) > 1 { // the second word only renames the process
		split = slices.Delete(split, 1, 2)
	}
	whole := regexp.MustCompile(`^\$\w+$`)
	braced := regexp.MustCompile(`\$\$|\$\{\w+\}`)
	var args []string
	for _, word := range split {
		switch {
		case strings.Contains(prefixes, ":"):
			args = append(args, word)
		case whole.MatchString(word):
			args = append(args, words(env[word[1:]])...)
		default:
			args = append(args, braced.ReplaceAllStringFunc(word, func(reference string) string {
				if reference == "$$" {
					return "$"
				}
				return env[reference[2:len(reference)-1]]
			}))
		}
	}
	if i := slices.IndexFunc(args, needsSystemd); i >= 0 {
		return nil, fmt.Errorf("its ExecStart has a specifier or an escape in %q", args[i])
	}
	return args, nil
}

func needsSystemd(word string) bool {
	return strings.ContainsAny(word, `%\`)
}

type assignment struct{ section, key, value string }

// assignments returns the KEY=VALUE lines of a unit or an environment file.
func assignments(text string) []assignment {
	var found []assignment
	var section string
	var continued strings.Builder
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff") + "\n\n") {
		if IsComment(line) {
			continue
		}
		if start, continues := strings.CutSuffix(strings.TrimRight(line, "\r\n"), `\`); continues {
			continued.WriteString(start + " ")
			continue
		}
		line = strings.TrimSpace(continued.String() + line)
		continued.Reset()
		if strings.HasPrefix(line, "[") {
			section = line
		} else if key, value, ok := strings.Cut(line, "="); ok {
			found = append(found, assignment{section, strings.TrimSpace(key), strings.TrimSpace(value)})
		}
	}
	return found
}

// IsComment reports whether a line of a unit or an environment file is one.
func IsComment(line string) bool {
	line = strings.TrimSpace(line)
	return strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";")
}

// words splits at spaces outside quotes, and drops the quotes.
func words(line string) []string {
	all := regexp.MustCompile(`(?:"[^"]*"|'[^']*'|[^\s"'])+`).FindAllString(line, -1)
	for i, word := range all {
		all[i] = unquote(word)
	}
	return all
}

func unquote(text string) string {
	if !strings.ContainsAny(text, `"'`) {
		return text
	}
	return regexp.MustCompile(`"([^"]*)"|'([^']*)'`).ReplaceAllString(text, "$1$2")
}
