package config

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/tomledit"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/memcap"
)

const memoryCap = 256 << 20

// numbered repeats format, which takes each number below count.
func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestConfigsPastALimitAreRefused(t *testing.T) {
	half := strings.Repeat("#", tomledit.MaxSize/2)
	for name, c := range map[string]struct{ config, want string }{
		"a dotted key":  {strings.Repeat("a.", 20_000) + "a = 1", "config.toml:1:65: this key or value is nested over the limit"},
		"a header":      {"[" + strings.Repeat("a.", 400_000) + "a]", "nested over the limit"},
		"arrays":        {"a = " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "nested over the limit"},
		"open arrays":   {"a = " + strings.Repeat("[", 1_000_000), "nested more than"},
		"inline tables": {"a = " + strings.Repeat("{a = ", 5000) + "1" + strings.Repeat("}", 5000), "nested over the limit"},
		"a long key":    {"[plugins." + strings.Repeat("a", 500_000) + "]\n" + numbered("k%d = 1\n", 5000), "over the limit of 1024 bytes"},
		"many keys":     {numbered("k%d=1\n", 100_000), "config.toml:10001:1: the file is over the limit"},
		"many elements": {"a = [" + strings.Repeat("1,", 500_000) + "]", "over the limit of 10000"},
		"imports":       {"imports = ['half']\n" + half, "its imports are over the limit"},
		"a huge import": {"imports = ['huge']", "over the limit of 1 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			memcap.Run(t, memoryCap, func(t *testing.T) {
				root := newRoot(t, tree{"config.toml": c.config, "half": half, "huge": ""})
				check(t, os.Truncate(string(root)+"/etc/containerd/huge", 4<<30))
				_, err := Load(root, mainFile, r24)
				wantError(t, err, c.want)
			})
		})
	}
}

func TestConfigsAtTheLimitsAreEdited(t *testing.T) {
	const count = tomledit.MaxValues - 100
	deep := "[plugins.'a.b.c.d'." + strings.Repeat(strings.Repeat("a", 32)+".", tomledit.MaxDepth-4) + "a]\n"
	for name, config := range map[string]string{
		"deep and wide":    "version = 3\n" + deep + numbered("k%d = 1\n", count),
		"keys to migrate":  "version = 2\n[plugins.'" + criPlugin + "'.containerd]\n" + numbered("k%d = 1\n", count),
		"entries to strip": "version = 3\ndisabled_plugins = [" + strings.Repeat("'"+criPlugin+"',", count) + "]",
	} {
		t.Run(name, func(t *testing.T) {
			memcap.Run(t, memoryCap, func(t *testing.T) {
				root := newRoot(t, tree{"config.toml": config})
				apply(t, root, plan(t, root, r24, pause))
				if c := must(Load(root, mainFile, r24))(t); c.SandboxImage.Value != pause || c.CRIDisabled.Value != "" {
					t.Errorf("read\n%s", describe(c))
				}
			})
		})
	}
}
