package bundle

import (
	"errors"
	"fmt"
	"slices"
)

// Feature names a part of the format that a reader must understand, or else it would misread a bundle or a receipt. A file lists
// the features that it requires, so that a format can grow without a new version each time.
type Feature string

const (
	// versionPlain is the version of a file that requires no feature. Readers of this version do not know about features.
	versionPlain = 1
	// versionWithFeatures is the version of a file that lists features. Readers of version 1 refuse such a file as too new.
	versionWithFeatures = 2
)

// ErrNewerFormat marks a bundle or a receipt that only a later release can read.
var ErrNewerFormat = errors.New("upgrade prebake")

// FormatVersion returns the version that a file states if it requires these features.
// One that requires none stays readable by every release.
func FormatVersion(requires []Feature) int {
	if len(requires) == 0 {
		return versionPlain
	}
	return versionWithFeatures
}

// CheckFormat refuses a file of a newer version, or one that requires a feature that is not among known.
// The error wraps [ErrNewerFormat], and reads well after the file's name and a colon.
func CheckFormat(version int, requires, known []Feature) error {
	if version > versionWithFeatures {
		return fmt.Errorf("it has format version %d, and this prebake reads up to version %d: %w", version, versionWithFeatures, ErrNewerFormat)
	}
	for _, feature := range requires {
		if !slices.Contains(known, feature) {
			return fmt.Errorf("it requires the feature %.50q, which this prebake does not know: %w", feature, ErrNewerFormat)
		}
	}
	return nil
}
