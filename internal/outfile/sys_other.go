//go:build !linux

package outfile

import (
	"errors"
	"os"
)

// StartWriteback does nothing on this system.
func StartWriteback(*os.File, int64, int64) {}

func createUnnamed(string, os.FileMode) (*os.File, error) { return nil, errors.ErrUnsupported }

func link(*os.File, string) error { return errors.ErrUnsupported }
