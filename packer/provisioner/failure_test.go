package provisioner

import (
	"errors"
	"strings"
	"testing"
)

func TestTheGuestsFailureComesFromItsJSON(t *testing.T) {
	config := Config{FetchOn: "guest"}
	for stdout, want := range map[string]string{
		`{"error": {"kind": "other", "message": "two\nlines"}}`:     "two\nlines",
		`{"error": {"kind": "of_a_later_release", "message": "a"}}`: "a",
		`{"error": {"kind": "disk_full", "message": "a"}}`:          "a\nGive the guest a larger disk",
		`{"error": {"kind": "unauthorized", "message": "a"}}`:       "a\nThe guest has only its own credentials",
		`{"error": {"kind": "other", "mess`:                         "exit status 137",
		`{}`:                                                        "exit status 137",
		``:                                                          "exit status 137",
	} {
		err := config.guestFailure([]byte(stdout), errors.New("exit status 137"))
		if !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %q, want %q", stdout, err, want)
		}
	}
}
