//go:build linux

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

func entry(group, content string, names ...string) receipt.Image {
	return receipt.Image{
		Group:    group,
		Source:   content,
		Names:    names,
		Pause:    slices.Contains(names, bakedPause),
		Settings: image.DefaultSettings(),
		Config:   ocispec.Descriptor{Digest: idOf(content)},
	}
}

func receiptOf(images ...receipt.Image) *receipt.Receipt {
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
		for _, e := range replaceGroup(previous, c.group, []receipt.Image{newPause, entry(c.group, "new", "new")}, c.keepPause) {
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
	stock := receipt.Pin{Name: stockPause, ID: idOf("stock")}
	inUse := planPins(nil, want, storeOf(record{stockPause, "stock", true}, record{app, "app", true}), stockPause)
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
	inUse := planPins(receiptOf(pause, dropped), want, listed, bakedPause)
	expect(t, "pinned by others", want.Images[0].PinnedByOthers)
	expect(t, "retiring", want.Retiring, receipt.Pin{Name: alias, ID: idOf("app")})
	expect(t, "in use until a restart", inUse)
}

func TestPlanPrune(t *testing.T) {
	id := idOf("app").String()
	released := receipt.Pin{Name: app, ID: idOf("app")}
	for name, c := range map[string]struct {
		// also are records beside the released name and its ID.
		also      []record
		wanted    []receipt.Image
		lifted    []receipt.Pin
		container bool
		sandbox   string

		deletes       []string
		spared, later bool
	}{
		"nothing else holds it":      {deletes: []string{app, id}},
		"a container uses it":        {container: true, spared: true, later: true},
		"it is the sandbox image":    {sandbox: app, spared: true, later: true},
		"someone pinned it":          {also: []record{{alias, "app", true}}, spared: true, later: true},
		"our own pin is about to go": {also: []record{{app, "app", true}}, lifted: []receipt.Pin{released}, deletes: []string{app, id}},
		"someone named it":           {also: []record{{alias, "app", false}}, deletes: []string{app}, spared: true},
		"it is baked under an alias": {also: []record{{alias, "app", true}}, wanted: []receipt.Image{entry("", "app", alias)}, deletes: []string{app}, spared: true},
		"its tag has moved on":       {also: []record{{app, "newer", true}}, wanted: []receipt.Image{entry("", "newer", app)}, deletes: []string{id}},
	} {
		t.Run(name, func(t *testing.T) {
			listed := storeOf(append([]record{{app, "app", false}, {id, "app", false}}, c.also...)...)
			listed.Holds[released.ID] = "top"
			listed.Snapshots["container"] = state.Snapshot{Parent: "top", InUse: c.container}

			plan := planPrune([]receipt.Pin{released}, c.lifted, receiptOf(c.wanted...), listed, c.sandbox)
			expect(t, "deleted", plan.records, c.deletes...)
			if why := plan.spared[released.ID]; (why != "") != c.spared {
				t.Errorf("spared: %q", why)
			}
			if slices.Contains(plan.later, released) != c.later {
				t.Errorf("left for a later prune: %v", plan.later)
			}
		})
	}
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
