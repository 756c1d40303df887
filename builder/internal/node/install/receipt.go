package install

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// This file works out the next receipt from the previous one. It is pure, and previous may be nil throughout.

// Released is an image that no group wants any more.
type Released struct {
	state.Image
	// Deleted means that the image was deleted. Spared says why it was not, if that was asked for.
	Deleted bool
	Spared  reconcile.Reason
}

// nextSettings returns a receipt that has the settings of the whole node, and no images yet.
func nextSettings(previous *receipt.Receipt, opts Options, ownSnapshotter string) receipt.Receipt {
	next := receipt.Receipt{
		Platform:         "linux/" + state.HostPlatform().Architecture,
		Snapshotters:     slices.Clone(opts.Snapshotters),
		Program:          opts.GuardPath,
		DockershimSocket: opts.DockershimSocket,
	}
	if previous != nil {
		next.Program = cmp.Or(opts.GuardPath, previous.Program)
		next.Created, next.Edits = slices.Clone(previous.Created), previous.Edits
	}
	if opts.addsTo(previous) {
		next.Snapshotters = append(next.Snapshotters, previous.Snapshotters...)
		if len(previous.Snapshotters) == 0 && len(opts.Snapshotters) > 0 { // the other groups were baked for the node's own
			next.Snapshotters = append(next.Snapshotters, ownSnapshotter)
		}
		next.DockershimSocket = opts.DockershimSocket || previous.DockershimSocket
	}
	slices.Sort(next.Snapshotters)
	next.Snapshotters = slices.Compact(next.Snapshotters)
	return next
}

// replaceGroup returns the previous images, with the images of one group replaced by brought. The pause image is
// replaced too, unless keepsPause is set. The result has the pause image first, and then group after group.
func replaceGroup(previous *receipt.Receipt, group string, brought []state.Image, keepsPause bool) []state.Image {
	images := slices.DeleteFunc(slices.Clone(brought), func(image state.Image) bool { return image.Pause && keepsPause })
	if previous == nil {
		return images
	}
	for _, image := range previous.Images {
		if image.Pause && keepsPause || !image.Pause && image.Group != group {
			images = append(images, image)
		}
	}
	rank := func(image state.Image) string {
		if image.Pause {
			return ""
		}
		return "/" + image.Group
	}
	slices.SortStableFunc(images, func(a, b state.Image) int { return strings.Compare(rank(a), rank(b)) })
	return images
}

// keepSigners gives each unchanged image the signers that an earlier bake verified, unless this bake verified its own.
func keepSigners(previous, next *receipt.Receipt) {
	if previous == nil {
		return
	}
	key := func(entry state.Image) string { return entry.Source + " " + entry.Target().Digest.String() }
	recorded := map[string][]image.Signer{}
	for _, entry := range previous.Images {
		if len(entry.Signers) > 0 {
			recorded[key(entry)] = entry.Signers
		}
	}
	for i, entry := range next.Images {
		if len(entry.Signers) == 0 {
			next.Images[i].Signers = recorded[key(entry)]
		}
	}
}

// checkImages refuses a next receipt whose images contradict each other, or look like another team's bake.
func checkImages(previous, next *receipt.Receipt, opts Options) error {
	pause, pauseName := next.Pause(), state.NameForCRI(next.PauseName)
	for _, image := range next.Images {
		if slices.Contains(image.Names, pauseName) && image.Target().Digest != pause.Target().Digest {
			return fmt.Errorf("%q has the name %s, and would take the place of the node's pause image: name it with --pause-image if that is meant", image.Source, pauseName)
		}
	}
	if err := next.CheckNames(); err != nil || opts.Prune {
		return err
	}

	isOwnApplication := func(image state.Image) bool { return !image.Pause && image.Group == opts.group() }
	var lost []string
	for _, released := range releasedBy(previous, next) {
		if isOwnApplication(released.Image) {
			lost = append(lost, released.Source)
		}
	}
	if len(lost) == 0 {
		return nil
	}
	before := repositoriesOf(previous.Images, isOwnApplication)
	for repository := range repositoriesOf(next.Images, isOwnApplication) {
		if before[repository] {
			return nil
		}
	}
	return fmt.Errorf("this bake would release every application of the group %q (%s), and has no repository in common with them: "+
		"to add to them, give this bake its own --group NAME; to replace them, pass --prune", cmp.Or(opts.Group, state.DefaultGroup), reconcile.Listed(lost))
}

func repositoriesOf(images []state.Image, counts func(state.Image) bool) map[string]bool {
	repositories := map[string]bool{}
	for _, image := range images {
		for _, name := range image.Names {
			if named, err := reference.ParseNamed(name); err == nil && counts(image) {
				repositories[named.Name()] = true
			}
		}
	}
	return repositories
}

// storesOf returns what each snapshotter should hold: first of the bake's own images, and then of the other groups'.
func storesOf(next *receipt.Receipt, own []state.Image, snapshotters []string) []state.Desired {
	ownNames := state.NamesOf(own)
	isOwn := func(image state.Image) bool {
		return slices.ContainsFunc(image.Names, func(name string) bool { return ownNames[name] })
	}
	var claimed, others []state.Desired
	for _, snapshotter := range snapshotters {
		all := state.Want(next.Merged(), snapshotter, next.Snapshotters)
		desired := all.Only(isOwn)
		desired.Claim = true
		claimed = append(claimed, desired)
		if rest := all.Only(func(image state.Image) bool { return !isOwn(image) }); len(rest.Images) > 0 {
			others = append(others, rest)
		}
	}
	return append(claimed, others...)
}

// releasing returns the goal that lets go of what previous has and next lacks. It removes the pins that next lists as
// retiring, except for sparedPins, which stay in the receipt for a later run.
func releasing(previous, next *receipt.Receipt, sparedPins []state.Pin) state.Goal {
	unpin := state.Without(next.Retiring, sparedPins)
	final := *next
	final.Retiring = state.Without(next.Retiring, unpin)
	dropped := state.Without(state.PinsOf(previous.Merged()), state.PinsOf(next.Images))
	return state.Goal{
		Images:  next.Merged(),
		Receipt: encode(final),
		Unpin:   unpin,
		Delete:  slices.DeleteFunc(dropped, func(name state.Pin) bool { return isDisplaced(next, name.ID) }),
	}
}

// isDisplaced reports whether an image is an earlier pause image from which a bake took someone else's pin.
// Such an image is never deleted unasked, so that an uninstall can give the pin back. A pin on the pause name does not
// count, as it passes to the next pause image along with the name.
func isDisplaced(r *receipt.Receipt, id digest.Digest) bool {
	return slices.ContainsFunc(r.Displaced, func(pin state.Pin) bool { return pin.ID == id && pin.Name != state.NameForCRI(r.PauseName) })
}

func encode(r receipt.Receipt) []byte {
	text, _ := r.Encode() // cannot fail, as a receipt holds only strings, numbers and booleans
	return text
}

// releasedBy returns the images of previous that next wants under none of their names.
func releasedBy(previous, next *receipt.Receipt) []Released {
	wanted := state.SetOf(state.PinsOf(next.Images))
	var released []Released
	for _, image := range previous.Merged() {
		switch {
		case hasAnyName(image, wanted):
		case isDisplaced(next, image.ID()):
			released = append(released, Released{Image: image, Spared: reconcile.WasPinnedByOthers})
		default:
			released = append(released, Released{Image: image})
		}
	}
	return released
}

// fates records in released what a plan that deletes images does with each.
func fates(released []Released, plan reconcile.Plan) []Released {
	for i := range released {
		released[i].Spared = cmp.Or(released[i].Spared, plan.Spared[released[i].ID()])
		released[i].Deleted = released[i].Spared == 0
	}
	return released
}

func hasAnyName(image state.Image, names map[state.Pin]bool) bool {
	return slices.ContainsFunc(image.Names, func(name string) bool { return names[state.Pin{Name: name, ID: image.ID()}] })
}

// lossesOf returns a warning for each image that stays, but loses a tag or its pin.
func lossesOf(previous, next *receipt.Receipt) []string {
	wantedNames := state.NamesOf(next.Images)
	wanted, guarded := state.SetOf(state.PinsOf(next.Images)), state.SetOf(state.PinsOf(next.Guarded()))
	var losses []string
	for _, image := range previous.Merged() {
		if !hasAnyName(image, wanted) {
			continue
		}
		tags := slices.DeleteFunc(slices.Clone(image.Names), func(name string) bool { return wantedNames[name] || strings.Contains(name, "@") })
		if len(tags) > 0 {
			losses = append(losses, fmt.Sprintf("no group wants the name %s any more, so pods cannot rely on it; its image stays under other names", reconcile.Listed(tags)))
		}
		if image.Pin && !hasAnyName(image, guarded) {
			losses = append(losses, fmt.Sprintf("%s loses its pin and its kept copy, as all who still want it have pin: false", image.Source))
		}
	}
	return losses
}

// droppedSettings returns a warning if a bake of the default group drops settings that another group may have asked for.
func droppedSettings(previous, next *receipt.Receipt, ownSnapshotter string) []string {
	if previous == nil || !next.HasGroups() {
		return nil
	}
	var flags []string
	if previous.DockershimSocket && !next.DockershimSocket {
		flags = append(flags, "--dockershim-socket")
	}
	for _, name := range previous.Snapshotters {
		if !slices.Contains(next.Snapshotters, name) && name != ownSnapshotter {
			flags = append(flags, "--snapshotter "+name)
		}
	}
	if len(flags) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("this bake drops %s for the whole node: pass it here too if another group needs it", strings.Join(flags, " "))}
}
