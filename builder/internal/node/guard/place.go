// Package guard is what keeps a node's images after the bake: the repair, the hooks and the service that run it,
// and their units.
package guard

import (
	"cmp"
	"fmt"
	"path"
	"regexp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// DefaultProgram is where the guard's program goes, unless the user names another place.
const DefaultProgram = "/usr/local/bin/prebake"

// SmallProgram returns the place of the program that the units run, for prebake at program.
func SmallProgram(program string) string { return program + "-guard" }

// ProgramOf returns where a node has the guard's program. r may be nil.
func ProgramOf(r *receipt.Receipt) string {
	if r == nil {
		return DefaultProgram
	}
	return cmp.Or(r.Program, DefaultProgram)
}

// CheckPlace refuses a path that a unit, or the shell in it, would not take as it stands.
func CheckPlace(program string) error {
	if !regexp.MustCompile(`^/[A-Za-z0-9._/+-]+$`).MatchString(program) || path.Clean(program) != program {
		return fmt.Errorf("the guard's path %q is not valid: give a whole path to a file, such as /opt/bin/prebake, of letters, digits and . _ + - only", program)
	}
	return nil
}
