//go:build linux

package e2e_test

import (
	"archive/tar"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// TestDamage harms one part of containerd's store on a node that is off, and boots it with no registry.
// A case is named WAY/VERSION/SHARING/PART-HARM[-IMAGE], as in
//
//	go test ./test/e2e -full -run 'TestDamage/prebake/2.4/alone/layer-emptied-app'
func TestDamage(t *testing.T) {
	t.Parallel()
	matrix := damageMatrix()
	if !*full {
		matrix = sampleDamage(sampler(t, 0), matrix)
	}
	ways := []way{withPrebake}
	if *baseline {
		ways = append(ways, asAL2023)
	}
	for _, way := range ways {
		t.Run(string(way), func(t *testing.T) {
			var count tally
			t.Cleanup(func() {
				t.Logf("%s: the node came back in %d of %d cases", way, count.survived.Load(), count.tried.Load())
			})
			for _, group := range matrix {
				t.Run(group.version+"/"+string(group.sharing), func(t *testing.T) {
					t.Parallel()
					group.run(t, way, &count)
				})
			}
		})
	}
}

var baseline = flag.Bool("baseline", false, "also run TestDamage on nodes that were baked as AL2023 is, and count those that come back")

type tally struct{ tried, survived atomic.Int64 }

// A way is how the images got onto the node.
type way string

const (
	withPrebake way = "prebake"
	asAL2023    way = "as-AL2023" // only counted
)

// sharing says who else uses the blobs and layers of pause and of the application:
// each has a twin under another name, and a child that adds a layer.
type sharing string

const (
	alone           sharing = "alone"
	withBakedImages sharing = "baked-image"
	withOtherImages sharing = "pulled-image"
	withNamespace   sharing = "namespace"
)

type part string

const (
	// The whole store has one of each of these,
	metaDB            part = "meta.db"
	contentFolder     part = "content-folder"
	snapshotterDB     part = "snapshotter-db"
	snapshotterFolder part = "snapshotter-folder"
	// and each image one of these. The last three are of its first layer.
	indexBlob      part = "index"
	manifestBlob   part = "manifest"
	configBlob     part = "config"
	layerBlob      part = "layer"
	snapshotFolder part = "snapshot"
	snapshotFile   part = "file"
)

// storePaths has the parts of which there is one.
var storePaths = map[part]string{
	metaDB:            "io.containerd.metadata.v1.bolt/meta.db",
	contentFolder:     "io.containerd.content.v1.content",
	snapshotterDB:     "io.containerd.snapshotter.v1.overlayfs/metadata.db",
	snapshotterFolder: "io.containerd.snapshotter.v1.overlayfs",
}

type harm string

const (
	deleted harm = "deleted"
	emptied harm = "emptied"
	// older puts back, for a part of the whole store, a copy from just before the image was baked;
	// for a part of an image, that of the image's previous release.
	older harm = "older"
	// ownersLost is a copy with cp -r. xattrsLost is a copy such as rsync -a makes, which keeps owners, modes and times,
	// and loses extended attributes, opaque folders and hard links.
	ownersLost harm = "owners-lost"
	xattrsLost harm = "xattrs-lost"
)

type subject string

const (
	ofPause subject = "pause"
	ofApp   subject = "app"
)

type damage struct {
	part    part
	harm    harm
	subject subject // empty if it hits both alike
}

func (d damage) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s-%s-%s", d.part, d.harm, d.subject), "-")
}

// needsUncleanShutdown reports whether only reading an application's layers can find the damage, as
// every file is there, and may have its size. The guard does that after an unclean shutdown.
func (d damage) needsUncleanShutdown() bool {
	isOfLayer := slices.Contains([]part{layerBlob, snapshotFolder, snapshotFile}, d.part)
	return isOfLayer && d.subject == ofApp && d.harm == older
}

func allDamage() []damage {
	var all []damage
	for _, part := range []part{metaDB, contentFolder, snapshotterDB, snapshotterFolder} {
		all = append(all, damage{part, deleted, ""}, damage{part, emptied, ""}, damage{part, older, ofPause}, damage{part, older, ofApp})
	}
	for _, part := range []part{indexBlob, manifestBlob, configBlob, layerBlob, snapshotFolder, snapshotFile} {
		for _, harm := range []harm{deleted, emptied, older} {
			all = append(all, damage{part, harm, ofPause}, damage{part, harm, ofApp})
		}
	}
	for _, harm := range []harm{ownersLost, xattrsLost} {
		all = append(all, damage{snapshotterFolder, harm, ""})
		for _, part := range []part{snapshotFolder, snapshotFile} {
			all = append(all, damage{part, harm, ofPause}, damage{part, harm, ofApp})
		}
	}
	return all
}

// A damageGroup is the cases that start from the same baked node.
type damageGroup struct {
	version string
	sharing sharing
	cases   []damage
}

func damageMatrix() []damageGroup {
	var matrix []damageGroup
	for _, version := range []string{"1.7", "2.4"} {
		for _, sharing := range []sharing{alone, withBakedImages, withOtherImages, withNamespace} {
			matrix = append(matrix, damageGroup{version, sharing, allDamage()})
		}
	}
	return matrix
}

// sampleDamage deals a few cases to each group, none of them twice.
func sampleDamage(random *rand.Rand, matrix []damageGroup) []damageGroup {
	const perGroup = 3
	deck := allDamage()
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	dealt := slices.Clone(matrix)
	for i := range dealt {
		dealt[i].cases = deck[i*perGroup:][:perGroup]
	}
	return dealt
}

func (g damageGroup) run(t *testing.T, way way, count *tally) {
	baked := bakeForDamage(t, g, way)
	// Without this, a judge that always says no, or a doctor that does, would go unnoticed.
	t.Run("unharmed", func(t *testing.T) {
		r := baked.clean.clone(t)
		if way == asAL2023 {
			r.Boot()
			r.mustRunPod(r.app)
		} else if !r.bootAndRecover(baked.bakedImages...) {
			t.Errorf("before the guard's first look, doctor said:\n%s", r.ReadFile("/run/early-verdict/log"))
		}
	})
	for _, d := range g.cases {
		t.Run(d.String(), func(t *testing.T) {
			count.tried.Add(1)
			if baked.survives(t, d) {
				count.survived.Add(1)
			}
		})
	}
}

// bakedNode is a node that was baked three times: with the previous releases, with the current pause,
// and with the current application too.
type bakedNode struct {
	way               way
	clean, unclean    *rig // by how they were last switched off
	previous, current map[subject]release
	// bakedImages must all start. pulledImages are someone else's, and must keep their names.
	bakedImages, pulledImages []string
	pulledInto                string // a namespace
	// trees describes the files of pause and of the application, with all their attributes.
	trees string
}

const storeRoot = "/var/lib/containerd"

// storeBefore is a copy of the store from just before an image's current release was baked.
func storeBefore(s subject) string { return "/var/lib/before-" + string(s) }

// collectAChildOfEachLayer does what time does on a real node. From then on containerd refuses to remove those layers.
const collectAChildOfEachLayer = "for layer in $(" + ctr + "snapshots ls | awk '/Committed/ { print $1 }'); do " +
	ctr + "snapshots view child-$layer $layer; " +
	ctr + "snapshots label child-$layer containerd.io/gc.root= || true; done; " + // it may have been collected already
	collect

func bakeForDamage(t *testing.T, g damageGroup, way way) *bakedNode {
	r := newLeanRig(t, testnode.Options{Containerd: g.version})
	top := testnode.Layer(t, testnode.File("top", "of the application"), opaqueFolder("etc"))
	b := &bakedNode{
		way: way,
		previous: map[subject]release{
			ofPause: r.publishOwned("pause:1", "pause 1"),
			ofApp:   r.publishOwned("app:1", "app 1", top),
		},
		current: map[subject]release{
			ofPause: r.publishOwned("pause:2", "pause 2"),
			ofApp:   r.publishOwned("app:2", "app 2", top),
		},
		pulledInto: "k8s.io",
	}
	r.app = b.current[ofApp].ref
	b.bakedImages = []string{r.app}
	relatives := slices.Concat(r.publishRelatives(ofPause, b.current[ofPause]), r.publishRelatives(ofApp, b.current[ofApp]))
	switch g.sharing {
	case withBakedImages:
		b.bakedImages = append(b.bakedImages, relatives...)
	case withOtherImages:
		b.pulledImages = relatives
	case withNamespace:
		b.pulledImages = relatives
		b.pulledInto = "other"
	}

	bake := func(pause release, images ...string) {
		r.pause = pause.ref
		if way == asAL2023 {
			r.bakeLikeAL2023(images...)
		} else {
			r.bake("--verify image " + strings.Join(images, " "))
		}
	}
	keepStore := func(s subject) {
		r.Must("systemctl stop containerd; cp -a " + storeRoot + " " + storeBefore(s) + "; " + restart)
	}
	r.Boot()
	bake(b.previous[ofPause], b.previous[ofApp].ref)
	// The harms copy from the older images. A bake deletes what it releases, unless someone else has named it.
	r.Must(ctr + "images tag " + b.previous[ofPause].ref + " example.com/older:pause; " + ctr + "images tag " + b.previous[ofApp].ref + " example.com/older:app")
	keepStore(ofPause)
	bake(b.current[ofPause], b.previous[ofApp].ref)
	keepStore(ofApp)
	bake(b.current[ofPause], b.bakedImages...)
	for _, image := range b.pulledImages {
		r.Must("ctr -n " + b.pulledInto + " images pull --plain-http " + image)
	}
	r.Must(collectAChildOfEachLayer)
	b.trees = b.describeTrees(r)
	r.Shutdown()
	b.clean = r.clone(t)

	r.Boot()
	if way == withPrebake {
		r.Await("systemctl is-active prebake-guard; prebake doctor")
	}
	r.PowerCut()
	b.unclean = r
	return b
}

func (b *bakedNode) describeTrees(r *rig) string {
	script := describeTree
	for _, s := range []subject{ofPause, ofApp} {
		script += "describe k8s.io overlayfs " + topSnapshot(r.t, b.current[s].image) + "\n"
	}
	return r.Must(script)
}

// publishOwned pushes a release that runs as an ordinary user, who alone may run its program.
// Its first layer has that program, with an extended attribute and a second name.
func (r *rig) publishOwned(repoTag, stamp string, upper ...v1.Layer) release {
	program := testnode.File("pause", string(value[[]byte](r.t)(os.ReadFile(testnode.Build(r.t, "./test/testnode/pause"))))+stamp)
	program.Uid, program.Mode, program.Format = 1000, 0o700, tar.FormatPAX
	program.PAXRecords = map[string]string{"SCHILY.xattr.user.stamp": stamp}
	link := testnode.Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: "linked", Linkname: "pause", Uid: 1000, Mode: 0o700}}
	first := testnode.Layer(r.t, program, link, testnode.File("variant", stamp), testnode.File("etc/hidden-above", ""))
	image := testnode.Image(r.t, append([]v1.Layer{first}, upper...)...)
	image = value[v1.Image](r.t)(mutate.Config(image, v1.Config{Entrypoint: []string{"/pause"}, User: "1000:1000"}))
	return r.publishImage(repoTag, stamp, image)
}

// publishRelatives pushes a release's twin and its child, and returns their names.
func (r *rig) publishRelatives(s subject, of release) []string {
	layers := value[[]v1.Layer](r.t)(of.image.Layers())
	added := testnode.Layer(r.t, testnode.File("added", "by the child"))
	return []string{
		r.publish(string(s)+"-twin:1", of.stamp, layers...).ref,
		r.publish(string(s)+"-child:1", of.stamp, append(slices.Clone(layers), added)...).ref,
	}
}

func (b *bakedNode) survives(t *testing.T, d damage) bool {
	start := b.clean
	if d.needsUncleanShutdown() {
		start = b.unclean
	}
	r := start.clone(t)
	r.Must(b.script(t, d))

	if b.way == asAL2023 {
		r.Boot()
		err := r.RunPod(b.bakedImages...)
		survives := err == nil && (d.harm != xattrsLost || b.describeTrees(r) == b.trees)
		t.Logf("survives: %v", survives)
		return survives
	}
	r.bootAndRecover(b.bakedImages...)
	r.equal("the images' files", b.describeTrees(r), b.trees)
	if d.part != metaDB {
		r.contains(r.Must("ctr -n "+b.pulledInto+" images ls -q"), b.pulledImages...)
	}
	return !t.Failed()
}

// script does the damage. It replaces files and never writes to them, as the kept copy has hard links to some.
func (b *bakedNode) script(t *testing.T, d damage) string {
	target := storeRoot + "/" + storePaths[d.part]
	olderCopy := storeBefore(d.subject) + "/" + storePaths[d.part]
	if storePaths[d.part] == "" {
		target = b.current[d.subject].paths(t, d.part)
		olderCopy = b.previous[d.subject].paths(t, d.part)
	}
	replace := map[harm]string{
		deleted:    `rm -r "$path"`,
		emptied:    `if [ -d "$path" ]; then find "$path" -mindepth 1 -delete; else cp -a --attributes-only "$path" "$path~"; mv "$path~" "$path"; fi`,
		older:      `rm -r "$path"; cp -a "$older" "$path"`,
		ownersLost: `cp -r "$path" "$path~"; rm -r "$path"; mv "$path~" "$path"`,
		xattrsLost: `cp -r --preserve=mode,ownership,timestamps "$path" "$path~"; rm -r "$path"; mv "$path~" "$path"`,
	}
	script := "for path in " + target + "; do " + replace[d.harm] + "; done"
	if d.harm == older {
		// Looked for first, as each copy that is put back would be found too.
		return "older=" + olderCopy + "; " + script
	}
	return script
}

// paths returns shell words for where the store has a part of the release. Each namespace has snapshots of its own.
func (r release) paths(t *testing.T, p part) string {
	hash := value[v1.Hash](t)
	blob := func(h v1.Hash) string { return storeRoot + "/" + storePaths[contentFolder] + "/blobs/sha256/" + h.Hex }
	snapshot := func(suffix string) string {
		variants := storeRoot + "/" + storePaths[snapshotterFolder] + "/snapshots/*/fs/variant"
		return fmt.Sprintf("$(grep -lx '%s' %s | sed 's,/fs/variant,%s,')", r.stamp, variants, suffix)
	}
	switch p {
	case indexBlob:
		return blob(hash(r.index.Digest()))
	case manifestBlob:
		return blob(hash(r.image.Digest()))
	case configBlob:
		return blob(hash(r.image.ConfigName()))
	case layerBlob:
		return blob(hash(value[[]v1.Layer](t)(r.image.Layers())[0].Digest()))
	case snapshotFolder:
		return snapshot("")
	default:
		return snapshot("/fs/pause")
	}
}

func opaqueFolder(name string) testnode.Entry {
	return testnode.Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name + "/.wh..wh..opq"}}
}
