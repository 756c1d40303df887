package install

import (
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

const (
	bakedPause = "localhost/kubernetes/pause:latest"
	stockPause = "registry.test/pause:3.9"
	app        = "registry.test/app:1"
	alias      = "registry.test/alias:1"
)

func idOf(content string) digest.Digest {
	return digest.FromString(content)
}

func entry(group, content string, names ...string) state.Image {
	return state.Image{
		Group:    group,
		Source:   content,
		Names:    names,
		Pause:    slices.Contains(names, bakedPause),
		Settings: image.DefaultSettings(),
		Manifest: ocispec.Descriptor{Digest: idOf("manifest of " + content)},
		Config:   ocispec.Descriptor{Digest: idOf(content)},
	}
}

func receiptOf(images ...state.Image) *receipt.Receipt {
	return &receipt.Receipt{PauseName: bakedPause, Images: images}
}

// record is a name in containerd's store.
type record struct {
	name, content string
	pinned        bool
}

func storeOf(records ...record) *state.Observed {
	listed := state.NewObserved("overlayfs")
	for _, r := range records {
		labels := map[string]string{}
		if r.pinned {
			labels[state.PinLabel] = state.PinValue
		}
		listed.Records[r.name] = state.Record{ID: idOf(r.content), Labels: labels}
	}
	return listed
}

func expect[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestABakeReplacesOnlyItsOwnGroup(t *testing.T) {
	previous := receiptOf(entry("", "pause 1", bakedPause), entry("", "base 1", "base"), entry("a", "a 1", "a"), entry("b", "b 1", "b"))
	newPause := entry("", "pause 2", bakedPause)
	for _, c := range []struct {
		group     string
		keepPause bool
		want      []string
	}{
		{"", false, []string{"pause 2", "new", "a 1", "b 1"}},
		{"a", true, []string{"pause 1", "base 1", "new", "b 1"}},
		{"a", false, []string{"pause 2", "base 1", "new", "b 1"}},
		{"c", true, []string{"pause 1", "base 1", "a 1", "b 1", "new"}},
	} {
		var got []string
		for _, e := range replaceGroup(previous, c.group, []state.Image{newPause, entry(c.group, "new", "new")}, c.keepPause) {
			got = append(got, e.Source)
		}
		expect(t, fmt.Sprintf("group %q, keeping pause %v", c.group, c.keepPause), got, c.want...)
	}
}

func TestAnImageIsReleasedOnlyWhenNoGroupWantsIt(t *testing.T) {
	previous := receiptOf(entry("a", "shared", app), entry("b", "shared", app), entry("b", "own", alias))
	var got []string
	for _, released := range releasedBy(previous, receiptOf(entry("a", "shared", app))) {
		got = append(got, released.Source)
	}
	expect(t, "released", got, "own")
}

func TestAFirstBakeRemembersOthersPins(t *testing.T) {
	want := receiptOf(entry("", "pause", bakedPause), entry("", "app", app, alias))
	stock := state.Pin{Name: stockPause, ID: idOf("stock")}
	inUse := assignPins(nil, want, storeOf(record{stockPause, "stock", true}, record{app, "app", true}), stockPause)
	expect(t, "pinned by others", want.Images[1].PinnedByOthers, app)
	expect(t, "displaced", want.Displaced, stock)
	expect(t, "retiring", want.Retiring, stock)
	expect(t, "in use until a restart", inUse, stock)
}

func TestALaterBakeRetiresOnlyItsOwnPins(t *testing.T) {
	dropped := entry("", "app", app, alias)
	dropped.PinnedByOthers = []string{app}
	pause := entry("", "pause", bakedPause)
	want := receiptOf(pause)
	listed := storeOf(record{bakedPause, "pause", true}, record{app, "app", true}, record{alias, "app", true})
	inUse := assignPins(receiptOf(pause, dropped), want, listed, bakedPause)
	expect(t, "pinned by others", want.Images[0].PinnedByOthers)
	expect(t, "retiring", want.Retiring, state.Pin{Name: alias, ID: idOf("app")})
	expect(t, "in use until a restart", inUse)
}

func TestLossesOfImagesThatStay(t *testing.T) {
	const byDigest = "registry.test/app@sha256:1"
	unpinned := entry("b", "app", app, byDigest)
	unpinned.Pin = false
	for name, c := range map[string]struct {
		previous, next *receipt.Receipt
		want           string
	}{
		"nothing":      {receiptOf(entry("a", "app", app), entry("b", "app", app)), receiptOf(entry("b", "app", app)), ""},
		"a first bake": {nil, receiptOf(entry("a", "app", app)), ""},
		"a release":    {receiptOf(entry("a", "app", app)), receiptOf(), ""},
		"a moved tag":  {receiptOf(entry("a", "app", app, byDigest)), receiptOf(entry("a", "newer", app), entry("b", "app", byDigest)), ""},
		"an alias":     {receiptOf(entry("a", "app", app, alias)), receiptOf(entry("a", "app", app)), "no group wants the name " + alias},
		"the pin":      {receiptOf(entry("a", "app", app, byDigest), unpinned), receiptOf(unpinned), "app loses its pin"},
	} {
		got := lossesOf(c.previous, c.next)
		if c.want == "" && len(got) == 0 {
			continue
		}
		if c.want == "" || len(got) != 1 || !strings.Contains(got[0], c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestABakeThatLooksLikeAnotherTeamsIsRefused(t *testing.T) {
	pause := entry("", "pause", bakedPause)
	base := receiptOf(pause, entry("", "app", app), entry("", "agent", "registry.test/agent:1"))
	team := entry("", "team", "registry.test/team:1")
	for name, c := range map[string]struct {
		previous, next *receipt.Receipt
		opts           Options
		refused        bool
	}{
		"other repositories":       {previous: base, next: receiptOf(pause, team), refused: true},
		"no application":           {previous: base, next: receiptOf(pause), refused: true},
		"with --prune":             {previous: base, next: receiptOf(pause, team), opts: Options{Prune: true}},
		"a new tag of one of them": {previous: base, next: receiptOf(pause, team, entry("", "app 2", "registry.test/app:2"))},
		"a group of its own":       {previous: base, next: receiptOf(append(slices.Clone(base.Images), entry("team", "team", team.Names[0]))...), opts: Options{Group: "team"}},
		"a first bake":             {next: receiptOf(pause, team)},
		"only pause was baked":     {previous: receiptOf(entry("", "old pause", bakedPause)), next: receiptOf(pause, team)},
		"another group keeps them": {previous: receiptOf(pause, entry("", "app", app), entry("b", "app", app)), next: receiptOf(pause, entry("b", "app", app))},
	} {
		err := checkImages(c.previous, c.next, c.opts)
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "--group") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnApplicationCannotBecomeTheSandboxImageByItsName(t *testing.T) {
	pause := entry("", "the node's", stockPause)
	pause.Pause = true
	next := &receipt.Receipt{PauseName: stockPause, Images: []state.Image{pause, entry("team", "impostor", app, stockPause)}}
	if err := checkImages(nil, next, Options{Group: "team", Prune: true}); err == nil || !strings.Contains(err.Error(), "pause image") {
		t.Errorf("got %v", err)
	}
}

func TestARebakeKeepsTheSignersOfUnchangedImages(t *testing.T) {
	signed := func(entry state.Image, signers int) state.Image {
		entry.Signers = make([]image.Signer, signers)
		return entry
	}
	changed := entry("", "web", "web")
	changed.Manifest.Digest = idOf("newer")
	previous := receiptOf(signed(entry("", "app", app), 1), signed(entry("", "web", "web"), 1), signed(entry("", "db", "db"), 1))
	next := receiptOf(entry("", "app", app), changed, signed(entry("", "db", "db"), 2))
	keepSigners(previous, next)
	expect(t, "signers", []int{len(next.Images[0].Signers), len(next.Images[1].Signers), len(next.Images[2].Signers)}, 1, 0, 2)
}
