package image

import (
	"regexp"
	"strings"
)

// Architectures returns those that an image may be baked for, the common ones first.
func Architectures() []string {
	return []string{"amd64", "arm64", "arm", "386", "loong64", "mips64le", "ppc64le", "riscv64", "s390x"}
}

// Platform is a Linux platform.
type Platform struct {
	Architecture string
	Variant      string
}

var linuxPlatform = regexp.MustCompile(`^(?:linux/([\w.-]+)(?:/([\w.-]+))?|([\w.-]+))$`)

// ParsePlatform reads "linux/ARCH[/VARIANT]" or "ARCH", and spells it as containerd does.
// containerd's own parser would bring its logging into every program that reads a spec.
func ParsePlatform(s string) (p Platform, ok bool) {
	match := linuxPlatform.FindStringSubmatch(strings.ToLower(s))
	if match == nil {
		return Platform{}, false
	}
	p = Platform{Architecture: match[1] + match[3], Variant: match[2]}
	switch p.Architecture {
	case "x86_64", "x86-64":
		p.Architecture = "amd64"
	case "aarch64":
		p.Architecture = "arm64"
	case "i386":
		p = Platform{Architecture: "386"}
	case "armhf":
		p = Platform{Architecture: "arm", Variant: "v7"}
	case "armel":
		p = Platform{Architecture: "arm", Variant: "v6"}
	}
	if variant, isRespelled := usualVariants[p]; isRespelled {
		p.Variant = variant
	}
	return p, true
}

var usualVariants = map[Platform]string{
	{"amd64", "v1"}:   "",
	{"arm64", "8"}:    "",
	{"arm64", "v8"}:   "",
	{"arm64", "v8.0"}: "",
	{"arm64", "9"}:    "v9",
	{"arm64", "9.0"}:  "v9",
	{"arm64", "v9.0"}: "v9",
	{"arm", ""}:       "v7",
	{"arm", "5"}:      "v5",
	{"arm", "6"}:      "v6",
	{"arm", "7"}:      "v7",
	{"arm", "8"}:      "v8",
}

func (p Platform) String() string { return "linux/" + p.Architecture + after("/", p.Variant) }
