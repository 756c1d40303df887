//go:build linux

package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

func (d *doctor) ctr(args string) string {
	return fmt.Sprintf("ctr -a %s -n %s %s", quote(d.node.Address), containerd.Namespace, args)
}

// restoreCommand is the fix for a sandbox image that is absent or damaged.
func (d *doctor) restoreCommand() string {
	name, _ := image.NormalizeName(d.sandboxName())
	pause := d.Receipt.Pause()
	if pause != nil && slices.Contains(pause.Names, name) || d.Receipt == nil && name == node.NodeadmPauseName && d.Root.Exists(node.PauseTar) {
		return "prebake repair"
	}
	return d.rebake()
}

func (d *doctor) checkSandboxImage(ctx context.Context) {
	name := d.sandboxName()
	record, ok := lookUp(d.have, name)
	if !ok {
		// With containerd down, the start hook restores it before any pod could ask.
		mendsItself := !d.node.Running && d.restoreCommand() == "prebake repair" && d.Receipt != nil && d.Receipt.Guard && d.node.WhyNoGuard(ctx) == ""
		d.find("sandbox-image-absent", !mendsItself, d.restoreCommand(), "containerd has no %q (%s), so every pod would first have to pull it", name, d.node.Config.SandboxImage.Where())
		return
	}
	resolved, err := bundle.Resolve(ctx, d.have.Blobs, record.Target, hostPlatform())
	if err != nil {
		d.find("sandbox-image-damaged", fatal, d.restoreCommand(), "%q cannot be read: %v", name, err)
		return
	}
	normal, _ := image.NormalizeName(name)
	diff := difference{image: receipt.NewImage(bundle.Image{Source: name, Names: []string{normal}, Pause: true}, resolved)}
	if !record.Pinned() && len(pinsOn(ctx, d.have, diff.image.ID())) == 0 {
		d.find("sandbox-image-unpinned", warning, d.ctr("images label "+quote(normal)+" "+containerd.PinLabel+"="+containerd.PinValue), "%q has no pin, so kubelet will delete it when the disk fills", name)
	}
	if chain := containerd.ChainIDs(resolved); len(chain) > 0 && !d.have.Snapshots[chain[len(chain)-1]] {
		if hasAll(d.have, resolved.Layers) {
			d.find("sandbox-image-not-unpacked", warning, d.restoreCommand(), "%q is not unpacked in %s: the first pod will do that, and a remote snapshotter would ask the registry", name, d.have.Snapshotter)
		} else {
			d.find("sandbox-image-not-unpacked", fatal, d.restoreCommand(), "%q is not unpacked in %s, and its layers are gone", name, d.have.Snapshotter)
		}
	}
	kept, _ := receipt.OpenKept(d.Root)
	if err := diff.findDamage(ctx, d.client, d.have, firstOf{kept, d.have.Blobs}); err != nil {
		d.find("sandbox-image-damaged", fatal, d.restoreCommand(), "%v", err)
	} else if diff.damaged() {
		d.find("sandbox-image-damaged", fatal, d.restoreCommand(), "in %q, %s is not what the image holds, as after a power cut", name, listed(diff.damage()))
	}
}

// checkPinLabels finds labels that were meant to pin, and do not.
func (d *doctor) checkPinLabels() {
	for _, name := range slices.Sorted(maps.Keys(d.have.Records)) {
		record := d.have.Records[name]
		for _, key := range slices.Sorted(maps.Keys(record.Labels)) {
			near := levenshtein.Distance(strings.ToLower(key), containerd.PinLabel, nil) <= 3 || strings.HasSuffix(strings.ToLower(key), "pinned") && key != "io.cattle.k3s.pinned"
			if near && !record.Pinned() {
				d.find("pin-label-misspelt", warning, d.ctr("images label "+quote(name)+" "+containerd.PinLabel+"="+containerd.PinValue),
					"%q has the label %s=%s, and only %s=%s pins", name, key, record.Labels[key], containerd.PinLabel, containerd.PinValue)
			}
		}
	}
}

func (d *doctor) checkBakedImages(ctx context.Context) error {
	kept, err := receipt.OpenKept(d.Root)
	if err != nil {
		return err
	}
	for _, image := range d.Receipt.Guarded() {
		name, diff := title(image, d.Receipt.PauseName), compare(ctx, image, d.have, d.Notes.Moved)
		toldAlready := image.Pause && slices.ContainsFunc(d.Findings, func(f Finding) bool { return strings.HasPrefix(f.ID, "sandbox-image-") })
		if diff.repairable() && !toldAlready {
			d.find("baked-image-incomplete", warning, "prebake repair", "%s: %s", name, strings.NewReplacer(" was ", " is ", " were ", " are ").Replace(diff.describe(d.have.Snapshotter)))
		}
		if len(diff.moved) > 0 {
			fix := "prebake forget " + quote(name)
			if image.Pause { // that would leave the sandbox image unguarded
				fix = d.rebake()
			}
			d.find("baked-name-moved", warning, fix, "someone pointed %s at another image than the baked one, and the guard leaves that name alone", listed(diff.moved))
		}
	}
	checkKept(ctx, kept, d.Receipt.Guarded(), func(image receipt.Image, _ ocispec.Descriptor, err error) {
		d.find("kept-blob-damaged", warning, d.rebake(), "%v, so %s could not be restored", err, title(image, d.Receipt.PauseName))
	})
	return context.Cause(ctx)
}
