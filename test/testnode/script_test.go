//go:build linux

package testnode

import (
	"os/exec"
	"strings"
	"testing"
)

// passes reports whether a script is accepted, and then exits 0.
func passes(script string) bool {
	script, err := strict(script)
	if err != nil {
		return false
	}
	return exec.Command(strictBash[0], append(strictBash[1:], script)...).Run() == nil
}

// Each script passes with true for PART, and must not with false.
func TestAFailingPartFailsTheScript(t *testing.T) {
	for _, script := range []string{
		"PART; true",
		"PART | cat; true",
		"true; PART && true",
		"(PART && true); true",
		"f() { PART && true; }; f; true",
		"PART || exit 1; true",
		"x=$(PART; true); true",
		"x=$(PART)$(true)",
		"x=$(PART) y=$(true)",
		"export x=$(PART)",
		`[ -z "$(PART)" ]`,
		`[ -z "$(PART; true)" ]`,
		`[ -z "$(PART | cat)" ] && true`,
		`[ -z "$(PART)" ] || exit 1`,
		`[[ -z $(echo $(PART)) ]]`,
		`! grep x <<<"$(PART)"`,
		"cat <<END\n$(PART)\nEND",
		"cat <(PART)",
		"echo $((1 + $(echo 1; PART)))",
		"echo ${unset:-$(PART)}",
		"for x in $(PART); do :; done",
		"case $(PART) in *) ;; esac",
		"if true; then echo $(PART); fi",
		"PART & wait $!",
	} {
		if !passes(strings.ReplaceAll(script, "PART", "true")) {
			t.Errorf("%s: fails though no part does", script)
		}
		if passes(strings.ReplaceAll(script, "PART", "false")) {
			t.Errorf("%s: passes though a part fails", script)
		}
	}
}

func TestAScriptThatWouldLoseAFailureIsRefused(t *testing.T) {
	for _, script := range []string{
		"[ -e /absent ] && [ -e /absent ]; true",
		"! true; true",
		"! false | grep x",
		"{ false && true; }; true",
		"if true; then ! true; fi; true",
		"case x in x) ! true ;; esac; true",
		"for x in false true; do $x && true; done",
		"{ false; true; } && true",
		"(false; true) || exit 1",
		`[ -z "$(false; true)" ] && true`,
		"x=$(false && true; true)",
		"if false; true; then :; fi",
		"false & wait",
		"echo `false`",
	} {
		if err := exec.Command(strictBash[0], append(strictBash[1:], script)...).Run(); err != nil {
			t.Errorf("%s: bash notices by itself: %v", script, err)
		}
		if _, err := strict(script); err == nil {
			t.Errorf("%s: was accepted", script)
		}
	}
}

func TestAMissingProgramIsNoRefusal(t *testing.T) {
	if passes("! no-such-program") {
		t.Error("it passed")
	}
}

func TestAPartMayFailWhereTheScriptSaysSo(t *testing.T) {
	for _, script := range []string{
		"false || true; true",
		"false && true || true; true",
		"x=$(false) || true",
		"echo $(false || true)",
		"if [ -n \"$(false)\" ]; then exit 1; fi",
		"until ! false | cat; do :; done",
		"true; ! false",
		"false && exit 1; true",
	} {
		if !passes(script) {
			t.Errorf("%s: did not pass", script)
		}
	}
}
