package bundle

import (
	"errors"
	"testing"
)

func TestOnlyAFeatureRaisesTheVersion(t *testing.T) {
	if got := FormatVersion(nil); got != 1 {
		t.Errorf("with no feature the version is %d", got)
	}
	if got := FormatVersion([]Feature{"groups"}); got != 2 {
		t.Errorf("with a feature the version is %d", got)
	}
}

func TestCheckFormat(t *testing.T) {
	known := []Feature{"groups"}
	must(t, CheckFormat(1, nil, nil))
	must(t, CheckFormat(2, known, known))
	for want, err := range map[string]error{
		"format version 3":     CheckFormat(3, nil, known),
		`the feature "quanta"`: CheckFormat(2, []Feature{"groups", "quanta"}, known),
		`the feature "groups"`: CheckFormat(1, known, nil),
	} {
		wantError(t, err, want)
		if !errors.Is(err, ErrNewerFormat) {
			t.Errorf("%v is not marked as a newer format", err)
		}
	}
}
