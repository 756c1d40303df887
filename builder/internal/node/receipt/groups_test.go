package receipt_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

func entry(group, content string, settings image.Settings, names ...string) state.Image {
	return state.Image{
		Group:    group,
		Names:    names,
		Settings: settings,
		Manifest: ocispec.Descriptor{Digest: digest.FromString("manifest of " + content)},
		Config:   ocispec.Descriptor{Digest: digest.FromString("config of " + content)},
	}
}

func TestEntriesThatShareANameBecomeOne(t *testing.T) {
	pause := entry("", "pause", image.DefaultSettings(), "pause")
	pause.Pause = true
	r := &receipt.Receipt{Images: []state.Image{
		entry("a", "proxy", image.Settings{Pin: true}, "proxy:1"),
		entry("a", "proxy", image.Settings{}, "mirror/proxy:1"),
		entry("a", "dns", image.Settings{}, "dns:1"),
		pause,
		entry("b", "proxy", image.Settings{Unpack: true}, "proxy:1", "mirror/proxy:1", "proxy:latest"),
	}}
	var got []string
	for _, merged := range r.Merged() {
		got = append(got, fmt.Sprint(merged.Names, merged.Enabled()))
	}
	want := []string{"[pause] [pin unpack]", "[dns:1] []", "[mirror/proxy:1 proxy:1 proxy:latest] [pin unpack]"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if names := r.Images[0].Names; !slices.Equal(names, []string{"proxy:1"}) {
		t.Errorf("merging changed an entry's names to %q", names)
	}
}

func TestTwoGroupsMayNotWantOneNameAtTwoDigests(t *testing.T) {
	r := &receipt.Receipt{Images: []state.Image{
		entry("", "old", image.Settings{}, "proxy:1"),
		entry("team", "old", image.Settings{}, "proxy:1"),
	}}
	if err := r.CheckNames(); err != nil {
		t.Fatalf("one digest: %v", err)
	}
	r.Images[1] = entry("team", "new", image.Settings{}, "proxy:1")
	err := r.CheckNames()
	for _, want := range []string{`"default"`, `"team"`, "proxy:1", r.Images[0].Target().Digest.String(), r.Images[1].Target().Digest.String()} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s in it", err, want)
		}
	}
}

func TestOnlyANamedGroupMakesAReceiptVersion2(t *testing.T) {
	for group, want := range map[string]string{"": "1 []", "team": "2 [groups]"} {
		r := &receipt.Receipt{Version: 2, Images: []state.Image{entry(group, "proxy", image.Settings{}, "proxy:1")}}
		data, err := r.Encode()
		if err != nil {
			t.Fatal(err)
		}
		var head struct {
			Version  int
			Requires []string
		}
		if err := json.Unmarshal(data, &head); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(head.Version, head.Requires); got != want {
			t.Errorf("group %q: got %s, want %s", group, got, want)
		}
	}
}

func TestGroupNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"gpu": true, "Team_2.a-b": true, strings.Repeat("a", 63): true,
		"": false, "-f": false, "a b": false, "a\n": false, "../a": false, strings.Repeat("a", 64): false,
	} {
		if err := receipt.CheckGroup(name); (err == nil) != valid {
			t.Errorf("%q: got %v", name, err)
		}
	}
}
