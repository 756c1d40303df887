// Package units installs the guard on a node: its programs, and the systemd units that run them.
package units

import (
	"fmt"
	"path"
	"regexp"
)

// SmallProgram returns the path of the small program that the units run, given the path of prebake itself.
func SmallProgram(program string) string { return program + "-guard" }

// CheckPlace refuses a path with characters that systemd, or the shell in the start hook, would interpret.
func CheckPlace(program string) error {
	if !regexp.MustCompile(`^/[A-Za-z0-9._/+-]+$`).MatchString(program) || path.Clean(program) != program {
		return fmt.Errorf("the guard's path %q is not valid: give a whole path to a file, such as /opt/bin/prebake, of letters, digits and . _ + - only", program)
	}
	return nil
}
