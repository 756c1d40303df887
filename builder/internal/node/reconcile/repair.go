//go:build linux

package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// hookDeadline is below the 20 seconds after which the unit kills the hook, so that it can clean up.
const hookDeadline = 15 * time.Second

// Repaired is the fate of one image that needed a repair.
type Repaired struct {
	Image, What string
	Err         error

	names []string // those that lead to it again
}

// guarded is what a repair works from.
type guarded struct {
	*receipt.Receipt
	// archive is set on a node that we never baked, whose receipt is made up from its pause.tar.
	archive *pauseTar
	release func()
}

// loadGuarded shares the lock and reads the receipt. waiting is as for receipt.Acquire.
func (t Target) loadGuarded(ctx context.Context, waiting func()) (*guarded, error) {
	if !t.Root.Exists(receipt.File) {
		tar, err := openPauseTar(ctx, t.Root, node.NodeadmPauseName)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("nothing to repair from: %w, and there is no %s", errNotBaked, node.PauseTar)
		} else if err != nil {
			return nil, err
		}
		r := &receipt.Receipt{PauseName: node.NodeadmPauseName, Images: []receipt.Image{tar.image}}
		return &guarded{r, tar, func() { _ = tar.Close() }}, nil
	}
	// A tree needs a private daemon, and there can be only one.
	lock, err := receipt.Acquire(ctx, t.Root, t.Root != rootfs.Host, waiting)
	if err != nil {
		return nil, err
	}
	r, err := receipt.Load(t.Root)
	if r == nil {
		lock.Release()
		return nil, cmp.Or(err, errNotBaked)
	}
	return &guarded{Receipt: r, release: lock.Release}, nil
}

// Repair restores the guarded images from local disk. It never starts or restarts the node's containerd.
//
// With atStart it is containerd's start hook: it sees to the pause image only, has a short deadline, and
// does nothing while an install holds the lock, as that may be what is waiting for containerd to start.
func Repair(ctx context.Context, t Target, atStart bool) (repairs []Repaired, err error) {
	waiting := t.sayWaiting
	if atStart {
		waiting = nil
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, hookDeadline)
		defer cancel()
	}
	g, err := t.loadGuarded(ctx, waiting)
	if errors.Is(err, receipt.ErrBusy) && atStart {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer g.release()

	s := &session{Target: t}
	for {
		if s.node, err = t.inspect(ctx, g.Receipt); err != nil {
			return nil, err
		}
		if s.node.Running || t.Root != rootfs.Host {
			break
		}
		// A unit that is not of Type=notify runs its hooks before the socket exists.
		if !atStart || containerd.Sleep(ctx, 100*time.Millisecond) != nil {
			return nil, fmt.Errorf("%w at %s, and a repair never starts it: start it, then run this again", containerd.ErrNotRunning, s.node.Address)
		}
	}
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.disconnect()) }()

	images := g.Guarded()
	if atStart && g.Pause() == nil {
		return nil, nil
	} else if atStart {
		images = images[:1]
	}
	if repairs, err = s.repair(ctx, g, images, true, nil); err != nil {
		return repairs, err
	}
	if err := s.awaitCRI(ctx, repairs); err != nil || atStart {
		return repairs, err
	}
	return repairs, s.client.DropStaleLeases(ctx)
}

// awaitCRI waits until CRI has seen what was restored, as kubelet or a user's next command is about to ask it.
func (s *session) awaitCRI(ctx context.Context, repairs []Repaired) error {
	if s.node.Config.CRIDisabled.Value != "" {
		return nil
	}
	deadline := time.Now().Add(criLag) // for all together: something may be deleting them again
	for _, r := range repairs {
		for _, name := range r.names {
			if _, err := s.client.AwaitImage(ctx, name, time.Until(deadline), func(i containerd.CRIImage) bool { return i.ID != "" }); err != nil {
				return err
			}
		}
	}
	return nil
}

// repair restores those of images that need it and that allow, if set, lets through.
// One that cannot be restored does not hold up the others.
func (s *session) repair(ctx context.Context, g *guarded, images []receipt.Image, deep bool, allow func(receipt.Image) bool) ([]Repaired, error) {
	if err := s.checkRoot(); err != nil {
		return nil, err
	}
	have, err := s.state(ctx)
	if err != nil {
		return nil, err
	}
	kept, err := receipt.OpenKept(s.Root)
	if err != nil {
		return nil, err
	}
	var source bundle.Blobs = newCheckedBlobs(kept, have.Blobs, s.Log)
	if g.archive != nil {
		source = g.archive.Blobs
	}
	notes := receipt.LoadNotes(s.Root)
	var repairs []Repaired
	for _, image := range images {
		d := compare(ctx, image, have, notes.Moved)
		if g.archive == nil && !image.Pause {
			s.noteMoved(notes, d)
		}
		if image.Pause && deep {
			if err := d.findDamage(ctx, s.client, have, source); err != nil {
				s.Log.Warn(err.Error())
			}
		}
		if !d.repairable() || allow != nil && !allow(image) {
			continue
		}
		r := Repaired{Image: title(image, g.PauseName), What: d.describe(have.Snapshotter)}
		if r.Err = s.restore(ctx, d, have, source); ctx.Err() != nil && r.Err != nil {
			return repairs, fmt.Errorf("restoring %s: %w", r.Image, context.Cause(ctx))
		}
		if r.Err != nil {
			repairs = append(repairs, r)
			continue
		}
		r.names = without(image.Names, d.moved)
		repairs = append(repairs, r)
		if g.archive != nil {
			s.infof("restored %s from %s: %s", r.Image, node.PauseTar, r.What)
			continue
		}
		if !image.Pause {
			kept.Share(ctx, image, g.Pause(), containerd.ContentDir(s.dataRoot()))
		}
		s.infof("restored %s: %s; \"prebake forget %[1]s\" releases the image", r.Image, r.What)
		_ = receipt.UpdateNotes(s.Root, func(n *receipt.Notes) { // a full disk must not fail the repair
			n.Repairs, n.LastRepair = n.Repairs+1, time.Now().UTC().Truncate(time.Second)
		})
	}
	return repairs, nil
}

// noteMoved remembers which of an image's names lead elsewhere. When kubelet later collects that other image,
// containerd no longer shows it, and bringing the name back would quietly downgrade the pods that use it.
func (s *session) noteMoved(known receipt.Notes, d difference) {
	if len(without(d.moved, known.Moved)) > 0 || len(without(known.Moved, without(d.image.Names, d.moved))) < len(known.Moved) {
		_ = receipt.UpdateNotes(s.Root, func(n *receipt.Notes) { n.Moved = append(without(n.Moved, d.image.Names), d.moved...) })
	}
}

func (s *session) restore(ctx context.Context, d difference, have *containerd.State, source bundle.Blobs) (err error) {
	image := d.image
	if d.needsStaging() {
		if !image.Pause {
			if err := s.checkRoom(image, have); err != nil {
				return err
			}
		}
		if d.damaged() { // what is there may still be of some use, so it goes only if it can be replaced
			for _, blob := range image.Blobs() {
				if err := receipt.CheckBlob(ctx, source, blob); err != nil {
					return err
				}
			}
		}
		left, discardErr := d.discardDamage(ctx, s.client, have.Snapshotter)
		if discardErr != nil {
			return discardErr
		}
		lease, leaseErr := s.client.Lease(ctx)
		if leaseErr != nil {
			return leaseErr
		}
		defer func() { err = errors.Join(err, left, lease.Release(ctx, false)) }()
		err := lease.Stage(ctx, containerd.Staging{
			Images: []containerd.Image{{Resolved: image.Resolved(), Unpack: image.Unpack}},
			From:   source, Snapshotter: have.Snapshotter, SpareLayers: !d.damaged(), SkipSync: image.Pause,
		})
		if err != nil {
			return err
		}
	}
	for _, name := range d.missing { // never Put: someone may have taken the name in the meantime
		if _, err := s.client.Create(ctx, name, record(image)); err != nil {
			return err
		}
	}
	relabel := d.unpinned
	if d.noContent || d.damaged() { // CRI may have given up on the image at start, and any event makes it look again
		relabel = without(image.Names, d.moved, d.missing)
	}
	for _, name := range relabel {
		if err := s.client.Label(ctx, name, record(image).Labels); err != nil {
			return err
		}
	}
	return nil
}
