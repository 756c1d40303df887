package image

import (
	"testing"

	"github.com/containerd/platforms"
)

func TestPlatformsAreSpelledAsContainerdSpellsThem(t *testing.T) {
	for _, architecture := range append(Architectures(), "x86_64", "X86-64", "aarch64", "i386", "armhf", "armel") {
		for _, variant := range []string{"", "/v1", "/v2", "/5", "/6", "/7", "/V7", "/8", "/v8", "/v8.0", "/v8.2", "/9", "/9.0", "/v9.0"} {
			typed := "linux/" + architecture + variant
			want := platforms.Format(platforms.Normalize(platforms.MustParse(typed)))
			if got, ok := ParsePlatform(typed); !ok || got.String() != want {
				t.Errorf("%s: got %s, want %s", typed, got, want)
			}
		}
	}
	for _, typed := range []string{"", "windows/amd64", "linux/", "linux/arm/v7/x", "linux/*", "arm/v7"} {
		if got, ok := ParsePlatform(typed); ok {
			t.Errorf("%q is taken for %s", typed, got)
		}
	}
}
