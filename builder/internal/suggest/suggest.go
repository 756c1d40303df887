// Package suggest decides which of a cluster's images are worth baking.
package suggest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/cluster"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/discover"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// The reasons for which an image is left out. Their text is what --json reports.
const (
	Ignored     = "ignored"
	PullsAlways = "always"
	FewNodes    = "few_nodes"
	UnknownSize = "unknown_size"
	OverBudget  = "over_budget"
)

// Options are the options of [Run].
type Options struct {
	Dumps    []string
	Stdin    io.Reader
	Selector labels.Selector
	// Budget bounds the total size of the suggested images. 0 means no bound.
	Budget int64
	Ignore image.Patterns
}

// Result lists each image that a new node may need. Both lists are ranked, best first.
type Result struct {
	Nodes           int
	Images, LeftOut []Image
}

// Image is a candidate for baking. builder.SuggestedImage has the same fields, and documents them.
type Image struct {
	Image       string
	Nodes       int
	Size        int64
	MaxSize     int64
	PullSeconds float64
	Pulls       int
	Workloads   []string
	Reason      string
}

// Run reads the dumps and ranks their images.
func Run(opts Options) (Result, error) {
	reader := cluster.NewReader(func(node discover.Node) bool { return opts.Selector.Matches(labels.Set(node.Labels)) })
	problems := new(input.Problems)
	found := discover.Observe(opts.Stdin, opts.Dumps, reader, problems).RefuseEmptyFiles(problems)
	if err := problems.Err(); err != nil {
		return Result{}, err
	}
	c := reader.Cluster(found.Templates)
	switch {
	case !c.HasPods:
		return Result{}, errors.New("the input has no pod that is assigned to a node: give the output of `kubectl get nodes,pods,daemonsets,events -A -o json`")
	case c.ListedNodes == 0 && !opts.Selector.Empty():
		return Result{}, errors.New("the input lists no node, so the selector has no labels to match: add nodes to `kubectl get`")
	case len(c.Nodes) == 0:
		return Result{}, fmt.Errorf("none of the input's %d nodes is a Linux node that matches the selector %q: see `kubectl get nodes --show-labels`", c.ListedNodes, opts.Selector)
	}
	return choose(c, opts.Budget, opts.Ignore), nil
}

func choose(c *cluster.Cluster, budget int64, ignore image.Patterns) Result {
	var candidates []Image
	for _, entry := range c.Images {
		if candidate := candidateOf(entry); candidate.Nodes > 0 {
			candidates = append(candidates, candidate)
		}
	}
	rank(candidates)

	result := Result{Nodes: len(c.Nodes)}
	var spent int64
	for _, candidate := range candidates {
		cost := cmp.Or(candidate.Size, candidate.MaxSize)
		switch {
		case ignore.MatchImage(candidate.Image):
			candidate.Reason = Ignored
		case candidate.Reason != "":
		case isFew(candidate.Nodes, len(c.Nodes)):
			candidate.Reason = FewNodes
		case budget > 0 && cost == 0:
			candidate.Reason = UnknownSize
		case budget > 0 && cost > budget-spent:
			candidate.Reason = OverBudget // a smaller image further down may still fit
		}
		if candidate.Reason != "" {
			result.LeftOut = append(result.LeftOut, candidate)
			continue
		}
		spent += cost
		result.Images = append(result.Images, candidate)
	}
	dropSharedTags(result.Images)
	return result
}

// isFew reports whether too few nodes run an image to expect that a new node will: under a quarter of them,
// or just one of several.
func isFew(running, all int) bool { return running*4 < all || running == 1 && all > 1 }

// candidateOf counts the nodes on which baking the image would help. If every pod pulls it Always, it counts
// the nodes that need it, and sets the reason.
func candidateOf(entry *cluster.Image) Image {
	candidate := Image{Image: entry.Name, Size: entry.Size, MaxSize: entry.MaxSize, Workloads: entry.Workloads}
	var needing int
	var pullSeconds []float64
	for _, presence := range entry.Nodes {
		if presence.Needed {
			needing++
		}
		if presence.Bakeable {
			candidate.Nodes++
		}
		// With the policy Always, kubelet also reports a pull when it only checked the tag, which takes almost no time.
		mayBeCheck := presence.AskedAlways || !presence.Asked && entry.PullsAlways
		if presence.PullTime > 0 && !mayBeCheck {
			pullSeconds = append(pullSeconds, presence.PullTime.Seconds())
		}
	}
	candidate.Pulls = len(pullSeconds)
	candidate.PullSeconds = median(pullSeconds)
	if candidate.Nodes == 0 {
		candidate.Nodes = needing
		candidate.Reason = PullsAlways
	}
	return candidate
}

// rank sorts images by the waiting that each byte of them saves a new node: the share of nodes that run the image,
// times its pull time for each byte. An image with no measured rate is ranked with the median rate of the others.
// With no rates at all, only the share counts. Of two images that tie, the larger saves more in total.
func rank(images []Image) {
	rateOf := func(i Image) float64 {
		if i.Size == 0 {
			return 0
		}
		return i.PullSeconds / float64(i.Size)
	}
	var rates []float64
	for _, i := range images {
		if rate := rateOf(i); rate > 0 {
			rates = append(rates, rate)
		}
	}
	typicalRate := cmp.Or(median(rates), 1)
	score := func(i Image) float64 { return float64(i.Nodes) * cmp.Or(rateOf(i), typicalRate) }
	slices.SortStableFunc(images, func(a, b Image) int { return cmp.Or(cmp.Compare(score(b), score(a)), cmp.Compare(b.Size, a.Size)) })
}

// median returns 0 for no values.
func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// dropSharedTags rewrites "repository:tag@digest" as "repository@digest" if another image of the list has the same tag.
// A spec refuses two sources that claim one tag, and a pod that names a digest does not need the tag.
func dropSharedTags(images []Image) {
	names := make([]image.Source, len(images))
	claims := map[string]int{}
	for i, entry := range images {
		names[i], _ = image.ParseName(entry.Image) // it has been parsed before
		claims[names[i].Tagged()]++
	}
	for i, name := range names {
		if name.Digest != "" && claims[name.Tagged()] > 1 {
			name.Tag = ""
			images[i].Image = name.String()
		}
	}
}
