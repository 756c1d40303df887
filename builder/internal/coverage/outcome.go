package coverage

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/cluster"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// The reasons for which a node pulled an image. Their text is what --json reports.
const (
	NotBaked      = "not_baked"
	OtherTag      = "other_tag"
	OtherPlatform = "other_platform"
	PullsAlways   = "always"
	OlderAMI      = "older_ami"
)

// Outcome is what a bake did for a cluster's nodes.
type Outcome struct {
	Nodes     int
	HasEvents bool
	Saved     []Saving
	Pulled    []Pull
	// Unused are the sources of the baked images that nothing runs.
	Unused []string
}

// Saving is a baked image that nodes did not pull. builder.SavedPulls has the same fields, and documents them.
type Saving struct {
	Image            string
	Nodes            int
	UnconfirmedNodes int
}

// Pull is an image that nodes pulled for one reason. builder.ObservedPulls has the same fields, and documents them.
type Pull struct {
	Image     string
	Reason    string
	Nodes     int
	Seconds   float64
	Workloads []string
	Similar   []string
}

// Drift is a name under which nodes run another image than the catalog has. builder.DigestDrift has the same fields.
type Drift struct {
	Image   string
	Locked  string
	Running string
	Nodes   int
}

func (h holdings) outcome(c *cluster.Cluster, ignore image.Patterns) *Outcome {
	outcome := &Outcome{Nodes: len(c.Nodes), HasEvents: c.HasEvents, Saved: h.savings(c)}
	for _, entry := range c.Images {
		if h.find(entry.Name) != nil || !ignore.MatchImage(entry.Name) {
			outcome.Pulled = append(outcome.Pulled, h.pulls(entry)...)
		}
	}
	slices.SortStableFunc(outcome.Pulled, func(a, b Pull) int { return cmp.Compare(b.Seconds, a.Seconds) })
	if c.HasPods {
		outcome.Unused = h.unused(c)
	}
	return outcome
}

// pulls groups the nodes that pulled an image by the reason for the pull.
func (h holdings) pulls(entry *cluster.Image) []Pull {
	baked := h.find(entry.Name)
	unbakedReason := NotBaked
	if h.hasRepository(entry.Name) {
		unbakedReason = OtherTag
	}
	// Once a pod is gone, its policy is known only from other pods, or from Kubernetes' default for the tag.
	usuallyAlways := entry.PullsAlways || len(entry.Workloads) == 0 && strings.HasSuffix(entry.Name, ":latest")
	nodes := map[string]int{}
	waited := map[string]time.Duration{}
	for node, presence := range entry.Nodes {
		reason := OlderAMI
		switch {
		case !presence.Pulled:
			continue
		case presence.AskedAlways, !presence.Asked && usuallyAlways:
			reason = PullsAlways
		case baked == nil:
			reason = unbakedReason
		case !h.servesNode(baked, node):
			reason = OtherPlatform
		}
		nodes[reason]++
		waited[reason] += presence.PullTime
	}
	var pulls []Pull
	for _, reason := range slices.Sorted(maps.Keys(nodes)) {
		pull := Pull{Image: entry.Name, Reason: reason, Nodes: nodes[reason], Seconds: waited[reason].Seconds(), Workloads: entry.Workloads}
		if baked == nil {
			pull.Similar = h.similar(entry.Name)
		}
		pulls = append(pulls, pull)
	}
	return pulls
}

func (h holdings) servesNode(entries []*catalog.Image, node *cluster.Node) bool {
	return node.Architecture == "" || h.serves(entries, node.Architecture)
}

// savings counts each baked image once for each node that used it without a pull, under however many names pods ask for it.
func (h holdings) savings(c *cluster.Cluster) []Saving {
	type repositoryOnNode struct {
		repository string
		node       *cluster.Node
	}
	pulledFrom := map[repositoryOnNode]bool{}
	for _, entry := range c.Images {
		if !h.hasRepository(entry.Name) {
			continue
		}
		repository := repositoryOf(entry.Name)
		for node, presence := range entry.Nodes {
			if presence.Pulled {
				pulledFrom[repositoryOnNode{repository, node}] = true
			}
		}
	}

	// confirmed holds, for each baked image, the nodes that may have been saved a pull, and whether events confirm it.
	confirmed := map[digest.Digest]map[*cluster.Node]bool{}
	firstName := map[digest.Digest]string{}
	for _, entry := range c.Images {
		baked := h.find(entry.Name)
		if baked == nil {
			continue
		}
		id := baked[0].Digest
		if confirmed[id] == nil {
			confirmed[id] = map[*cluster.Node]bool{}
			firstName[id] = entry.Name
		}
		repository := repositoryOf(entry.Name)
		for node, presence := range entry.Nodes {
			hasStarted := presence.Found || presence.ImageID != "" && !presence.AskedAlways
			if presence.Pulled || !hasStarted || !h.servesNode(baked, node) || h.otherDigest(entry.Name, presence.ImageID) != "" {
				continue
			}
			// A pull by any tag also creates the name by digest, so finding that name proves nothing after such a pull.
			mayBeFromPull := strings.Contains(entry.Name, "@") && pulledFrom[repositoryOnNode{repository, node}]
			confirmed[id][node] = confirmed[id][node] || presence.Found && node.HasAllEvents && !mayBeFromPull
		}
	}

	var savings []Saving
	for id, nodes := range confirmed {
		saving := Saving{Image: firstName[id]}
		for _, isConfirmed := range nodes {
			if isConfirmed {
				saving.Nodes++
			} else {
				saving.UnconfirmedNodes++
			}
		}
		if len(nodes) > 0 {
			savings = append(savings, saving)
		}
	}
	slices.SortFunc(savings, func(a, b Saving) int { return cmp.Compare(a.Image, b.Image) })
	return savings
}

// unused returns the sources of the baked images that no pod and no event names.
func (h holdings) unused(c *cluster.Cluster) []string {
	used := map[digest.Digest]bool{}
	for _, entry := range c.Images {
		for _, held := range h.find(entry.Name) {
			used[held.Digest] = true
		}
	}
	var sources []string
	for _, held := range h.catalog.Images {
		// Every pod uses the pause image without naming it. A lock does not record which image that is.
		isPause := held.Pause || h.catalog.Kind == catalog.Lock && strings.Contains(path.Base(repositoryOf(held.Source)), "pause")
		// A lock knows no name for the images of a local file.
		if !used[held.Digest] && !isPause && len(held.Names) > 0 {
			sources = append(sources, held.Source)
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

// drifts returns each digest that nodes run under a name for which the catalog has another digest.
func (h holdings) drifts(c *cluster.Cluster) []Drift {
	var drifts []Drift
	for _, entry := range c.Images {
		baked := h.find(entry.Name)
		if baked == nil {
			continue
		}
		nodes := map[string]int{}
		for node, presence := range entry.Nodes {
			if running := h.otherDigest(entry.Name, presence.ImageID); running != "" && h.servesNode(baked, node) {
				nodes[running]++
			}
		}
		for _, running := range slices.Sorted(maps.Keys(nodes)) {
			drifts = append(drifts, Drift{Image: entry.Name, Locked: baked[0].Digest.String(), Running: running, Nodes: nodes[running]})
		}
	}
	return drifts
}

// otherDigest returns the digest in a pod's image ID if it shows that the pod runs another image than the catalog has
// under name. Otherwise it returns "". containerd reports the image's first "repository@digest" in alphabetical order,
// or the digest of the config if the image has no such name.
// See https://github.com/containerd/containerd/blob/v2.2.0/internal/cri/server/container_status.go.
func (h holdings) otherDigest(name, imageID string) string {
	repository, running, hasRepository := strings.Cut(imageID, "@")
	if !hasRepository {
		running = imageID
	}
	// A name with a digest cannot drift.
	if digest.Digest(running).Validate() != nil || strings.Contains(name, "@") {
		return ""
	}
	isComparable := false
	for _, held := range h.find(name) {
		known := []digest.Digest{held.Digest}
		for _, variant := range held.Variants {
			known = append(known, variant.Manifest.Digest, variant.Config.Digest)
		}
		if slices.Contains(known, digest.Digest(running)) {
			return ""
		}
		// Another repository may hold the same image under an index of its own, and a lock knows no config.
		isOwnRepository := slices.ContainsFunc(held.Names, func(heldName string) bool { return strings.HasPrefix(heldName, repository+"@") })
		isComparable = isComparable || isOwnRepository || !hasRepository && len(held.Variants) > 0
	}
	if !isComparable {
		return ""
	}
	return running
}
