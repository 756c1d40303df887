package config

import (
	"regexp"
	"slices"
)

var systemdCgroup = regexp.MustCompile(`(?i)(\bSystemdCgroup["']?\s*=\s*)true`)

// ForUnbootedTree returns the text of each file as a private daemon in a mounted tree must read it to start a sandbox.
// No systemd runs there to make cgroups, and the builder may lack the privilege to lower a process's OOM score.
// The texts are never written to the tree.
func (c *Config) ForUnbootedTree() map[string][]byte {
	texts := map[string][]byte{}
	// In 1.x, a file that has CRI's table replaces all of that table, so the key goes only where the table is.
	hasTable := func(f *file) bool { return f.doc.Root.Get("plugins", f.runtimeTable()) != nil }
	anyHasTable := slices.ContainsFunc(c.files, hasTable)
	for _, f := range c.files {
		doc := f.doc
		if hasTable(f) || !anyHasTable && f.name == c.Path {
			// If the key cannot be added, the file sets it already.
			if added, _, err := doc.Add([]string{"plugins", f.runtimeTable(), "restrict_oom_score_adj"}, "true"); err == nil {
				doc = added
			}
		}
		texts[f.name] = systemdCgroup.ReplaceAll(doc.Bytes(), []byte("${1}false"))
	}
	if texts[c.Path] == nil {
		texts[c.Path] = []byte("version = 2\n[plugins.'" + criPlugin + "']\nrestrict_oom_score_adj = true\n")
	}
	return texts
}

// runtimeTable returns the name of the plugin that has CRI's runtime settings in this file.
func (f *file) runtimeTable() string {
	switch {
	case f.version >= 3 || f.doc.Root.Get("plugins", criRuntime) != nil:
		return criRuntime
	case f.version == 2 || f.doc.Root.Get("plugins", criPlugin) != nil:
		return criPlugin
	}
	return criShort
}
