package cli_test

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/cmd/internal/cli"
)

// None of these gets as far as looking at this machine.
func TestUsage(t *testing.T) {
	for _, c := range []struct {
		args string
		code int
		want string
	}{
		{"--version", 0, "prebake version "},
		{"install --help", 0, "sudo prebake install images.tar"},
		{"completion bash", 0, "bash completion"},
		{"__complete install --flavor al", 0, "al2023"},
		{"__complete install --group a --flavor al", 0, "al2023"},
		{"instal", 2, "Did you mean this?"},
		{"install", 2, "prebake install --help"},
		{"install --flavor al3 x.tar", 2, "one of al2023"},
		{"verify --verify all", 2, "use auto, containers, sandbox"},
		{"volume x.tar", 2, "either an output file or a device"},
		{"volume -o a --device b x.tar", 2, "either an output file or a device"},
		{"volume -o - x.tar", 2, "cannot go to standard output"},
		{"volume -o a --size lots x.tar", 2, "such as 20GiB"},
		{"volume -o a --size 20 x.tar", 2, "such as 20GiB"},
		{"volume -o a --size 65Ti x.tar", 2, "at most 64TiB"},
		{"volume --device b --size 20G x.tar", 2, "a size of its own"},
		{"doctor extra", 2, "prebake doctor --help"},
		{"repair --watch --start-hook", 2, "none of the others"},
		{"forget", 2, "at least one image"},
	} {
		var out strings.Builder
		if code := cli.Run(t.Context(), strings.Fields(c.args), nil, &out, &out); code != c.code || !strings.Contains(out.String(), c.want) {
			t.Errorf("prebake %s: exit %d, want %d and %q in:\n%s", c.args, code, c.code, c.want, &out)
		}
	}
}
