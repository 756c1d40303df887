//go:build linux

package testnode

import "path/filepath"

// ReleasedCLI returns the prebake program of the first release, built from the repository's history.
func ReleasedCLI(t TB) string {
	t.Helper()
	return filepath.Join(ToolDir(t, "released"), "prebake")
}
