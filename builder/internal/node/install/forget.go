//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Forgetting says what to forget.
type Forgetting struct {
	// Names are names, sources or IDs. With none, all of Group goes but the pause image.
	Names []string
	// Group, if set, spares the entries of other groups.
	Group string
	Prune bool
}

// Forgotten is what Forget did.
type Forgotten struct {
	// Entries were taken out of the receipt, and Released are the images that no other group wants.
	Entries  []receipt.Image
	Released []Released
}

// Forget stops guarding and pinning images, and frees their kept copy. If any name is unknown, it changes nothing.
func Forget(ctx context.Context, t node.Target, f Forgetting) (Forgotten, error) {
	var out Forgotten
	err := withBaked(ctx, t, func(s *node.Session, previous *receipt.Receipt) error {
		next := *previous
		var err error
		out.Entries, next.Images, err = f.split(previous)
		if err != nil {
			return err
		}
		if previous.Pause() != nil && next.Pause() == nil {
			t.Log.Warn("the pause image is no longer guarded: if it is deleted, no pod can start")
		}
		for _, loss := range lossesOf(previous, &next) {
			t.Log.Warn(loss)
		}
		out.Released = releasedBy(previous, &next)
		return f.commit(ctx, s, previous, &next, out.Released)
	})
	return out, err
}

// commit changes the store before the receipt: a rerun after a kill works only while the receipt still has the names.
// Until then the kept copy is whole, so a repair can put back what a killed run took.
func (f Forgetting) commit(ctx context.Context, s *node.Session, previous, next *receipt.Receipt, released []Released) error {
	if err := notePruning(s.Root, toPrune(s.Root, previous, next, f.Prune)); err != nil {
		return err
	}
	next.Retiring = without(ourPins(previous), pairsOf(next.Guarded()))
	// The running daemon may still need the pins that a bake left.
	if err := retire(ctx, s, next, previous.Retiring); err != nil {
		return err
	}
	if f.Prune {
		if _, err := prune(ctx, s, next, released); err != nil {
			return err
		}
	}
	if _, err := next.Save(s.Root); err != nil {
		return err
	}
	return pruneKept(s, next.Guarded())
}

// split returns the entries that are meant, and the others.
func (f Forgetting) split(r *receipt.Receipt) (meant, others []receipt.Image, err error) {
	if f.Group != "" && !slices.Contains(r.Groups(), f.Group) {
		return nil, nil, fmt.Errorf("this node has no group %q: it has %s", f.Group, strings.Join(r.Groups(), ", "))
	}
	matched := map[string]bool{}
	for _, entry := range r.Images {
		inGroup := f.Group == "" || entry.GroupName() == f.Group
		isMeant := inGroup && len(f.Names) == 0 && !entry.Pause
		for _, name := range f.Names {
			if inGroup && isKnownAs(entry, name) {
				matched[name] = true
				isMeant = true
			}
		}
		if isMeant {
			meant = append(meant, entry)
		} else {
			others = append(others, entry)
		}
	}
	for _, name := range f.Names {
		if !matched[name] {
			err = errors.Join(err, fmt.Errorf("%q is not a baked image%s: prebake list shows them", name, ofGroup(f.Group)))
		}
	}
	return meant, others, err
}

func isKnownAs(entry receipt.Image, name string) bool {
	return slices.Contains(entry.Names, state.NameForCRI(name)) || entry.Source == name || entry.ID().String() == name
}

func ofGroup(group string) string {
	if group == "" {
		return ""
	}
	return fmt.Sprintf(" of the group %q", group)
}

func pruneKept(s *node.Session, needed []receipt.Image) error {
	kept, err := receipt.OpenKept(s.Root)
	if err != nil {
		return err
	}
	_, err = kept.Prune(receipt.BlobsOf(needed))
	return err
}

// withBaked runs change on a baked node, with repairs kept out and a containerd to talk to.
func withBaked(ctx context.Context, t node.Target, change func(*node.Session, *receipt.Receipt) error) error {
	run, err := receipt.LockRun(ctx, t.Root, t.SayWaiting)
	if err != nil {
		return err
	}
	defer run.Release()
	baked, err := receipt.Require(t.Root)
	if err != nil {
		return err
	}
	node.AwaitServiceStart(ctx, t.Root)
	lock, err := run.LockForCommit(ctx, t.SayWaiting)
	if err != nil {
		return err
	}
	defer lock.Release()
	s, err := t.AsBaked(baked).Open(ctx)
	if err != nil {
		return err
	}
	if err := s.Connect(ctx); err != nil {
		return err
	}
	err = change(s, baked)
	return errors.Join(err, s.Close(ctx))
}
