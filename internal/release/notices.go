package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// noticesFile is the member of each archive that holds the licences of what is compiled in.
const noticesFile = "THIRD_PARTY_NOTICES.txt"

const noticesHead = `This program holds code of the Go modules below, unmodified, each under its own licence.
"go mod download MODULE@VERSION" fetches the source of one.
`

var noticeName = regexp.MustCompile(`(?i)^((un)?licen[cs]e|copying|copyright|notice|patents)([-_.].*)?$`)

// compiledPackage is what go list says of a package.
type compiledPackage struct {
	Dir      string
	Standard bool
	Root     string
	Module   struct {
		Path, Version, Dir string
		Main               bool
	}
}

// notices returns the licence notices of all that is compiled into a program, or embedded in it.
func (c *compiler) notices(name string, p platform) ([]byte, error) {
	packages, err := c.packages(name, p)
	if err != nil {
		return nil, err
	}
	if name == plugin {
		for _, arch := range c.guests {
			embedded, err := c.packages(cli, platform{"linux", arch})
			if err != nil {
				return nil, err
			}
			packages = append(packages, embedded...)
		}
	}
	return noticesOf(packages)
}

func (c *compiler) packages(name string, p platform) ([]compiledPackage, error) {
	out, err := c.goCommand(name, p, "list", "-deps", "-json=Dir,Standard,Root,Module").Output()
	if err != nil {
		return nil, fmt.Errorf("listing the packages of %s: %w", name, err)
	}
	var packages []compiledPackage
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var pkg compiledPackage
		if err := decoder.Decode(&pkg); err != nil {
			return nil, err
		}
		packages = append(packages, pkg)
	}
	return packages, nil
}

// module is someone else's code. Its folders are those that a compiled package is in or beneath,
// as code that a module has copied from elsewhere keeps its own licence there.
type module struct {
	top     string
	folders []string
}

func noticesOf(packages []compiledPackage) ([]byte, error) {
	modules := map[string]module{}
	for _, pkg := range packages {
		switch {
		case pkg.Standard:
			modules["Go and its standard library"] = module{top: pkg.Root, folders: []string{pkg.Root}}
		case !pkg.Module.Main:
			title := pkg.Module.Path + "@" + pkg.Module.Version
			folders := modules[title].folders
			for dir := pkg.Dir; strings.HasPrefix(dir, pkg.Module.Dir); dir = filepath.Dir(dir) {
				folders = append(folders, dir)
			}
			modules[title] = module{top: pkg.Module.Dir, folders: folders}
		}
	}

	text := []byte(noticesHead)
	for _, title := range slices.Sorted(maps.Keys(modules)) {
		files, err := modules[title].noticeFiles()
		if err != nil {
			return nil, err
		}
		if len(files) == 0 {
			return nil, fmt.Errorf("%s has no licence file in %s, so it cannot be released", title, modules[title].top)
		}
		for _, file := range files {
			notice, err := os.ReadFile(filepath.Join(modules[title].top, file))
			if err != nil {
				return nil, err
			}
			text = fmt.Appendf(text, "\n======== %s: %s\n\n%s", title, file, notice)
		}
	}
	return text, nil
}

// noticeFiles returns paths from the module's top, with slashes.
func (m module) noticeFiles() ([]string, error) {
	var files []string
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(m.folders))) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			isCode := filepath.Ext(entry.Name()) == ".go"
			if noticeName.MatchString(entry.Name()) && !entry.IsDir() && !isCode {
				file := filepath.Join(dir, entry.Name())[len(m.top)+1:]
				files = append(files, filepath.ToSlash(file))
			}
		}
	}
	slices.Sort(files)
	return files, nil
}
