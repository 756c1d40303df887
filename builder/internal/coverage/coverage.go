// Package coverage compares a catalog with what workloads ask for, and with what a cluster's nodes did.
package coverage

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/cluster"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/discover"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// Options are the options of [Check].
type Options struct {
	Manifests []string
	Stdin     io.Reader
	// All counts the mentions too.
	All bool
	// Platforms are those of the nodes, in normal form. None means those of the catalog.
	Platforms []string
	Ignore    image.Patterns
	Logger    *slog.Logger
}

// Report is the result of [Check].
type Report struct {
	// Images counts the different names that the workloads ask for.
	Images int
	// Lacking and AlwaysPulled have an entry for each container of each workload.
	Lacking, AlwaysPulled []Gap
	Drifted               []Drift
	// Outcome is nil unless the input has nodes or events.
	Outcome *Outcome
}

// Gap is a place in a manifest that needs a registry.
type Gap struct {
	discover.Image
	// Platforms are those for which the image is lacking. None means that the catalog does not have the name at all.
	Platforms []string
	// Similar are a few of the catalog's names that differ only in the registry or in the version.
	Similar []string
}

// Check reads the manifests and compares them with c. Anything that may hide a pod's image is an error.
func Check(c *catalog.Catalog, opts Options) (Report, error) {
	found, running, err := read(opts)
	if err != nil {
		return Report{}, err
	}
	held := holdingsOf(c)
	wanted, err := wantedImages(found, held, opts)
	if err != nil {
		return Report{}, err
	}

	report := Report{Drifted: held.drifts(running)}
	names := map[string]bool{}
	for _, use := range wanted {
		names[use.Name] = true
		if gap, lacks := held.lack(use, opts.Platforms); lacks {
			report.Lacking = append(report.Lacking, gap)
		}
		if use.AlwaysPulls() {
			report.AlwaysPulled = append(report.AlwaysPulled, Gap{Image: use})
		}
	}
	report.Images = len(names)
	report.Lacking = withoutRepeatingPods(report.Lacking)
	report.AlwaysPulled = withoutRepeatingPods(report.AlwaysPulled)
	if running.ListedNodes > 0 || running.HasEvents {
		report.Outcome = held.outcome(running, opts.Ignore)
	}
	return report, nil
}

func read(opts Options) (discover.Result, *cluster.Cluster, error) {
	reader := cluster.NewReader(func(node discover.Node) bool {
		return len(opts.Platforms) == 0 || node.Architecture == "" || slices.Contains(architecturesOf(opts.Platforms), node.Architecture)
	})
	problems := new(input.Problems)
	found := discover.ScanCluster(opts.Stdin, opts.Manifests, reader, problems).RefuseGaps(problems).RefuseEmptyFiles(problems)
	if err := problems.Err(); err != nil {
		return discover.Result{}, nil, err
	}
	running := reader.Cluster(found.Templates)
	if len(found.Uses)+len(found.Mentions)+len(found.Skipped) == 0 {
		return discover.Result{}, nil, errors.New("the manifests name no image that a new node needs, so nothing was checked: " +
			"did the command that wrote them fail, or does it list no pods?")
	}
	found = found.Without(opts.Ignore)
	found.WarnOfSkips(opts.Logger)
	return found, running, nil
}

// wantedImages returns the uses to check and, with opts.All, the mentions. Otherwise it warns of each mention that is lacking.
func wantedImages(found discover.Result, held holdings, opts Options) ([]discover.Image, error) {
	found.Uses = scheduled(found.Uses, opts)
	found.Mentions = scheduled(found.Mentions, opts)
	if opts.All {
		return append(found.Uses, found.OnlyMentioned()...), nil
	}
	lacksMention := false
	for _, mention := range found.OnlyMentioned() {
		if _, lacks := held.lack(mention, opts.Platforms); lacks {
			opts.Logger.Warn(fmt.Sprintf("%s: %s is lacking too, which %s names: --all counts it", mention.At, mention.Name, mention.Where()))
			lacksMention = true
		}
	}
	if len(found.Uses) == 0 && lacksMention {
		return nil, errors.New("the manifests name images only outside pod templates, so nothing was checked: --all checks those")
	}
	return found.Uses, nil
}

// scheduled leaves out the images whose pods run on none of the nodes' platforms, if those are known.
func scheduled(images []discover.Image, opts Options) []discover.Image {
	return slices.DeleteFunc(images, func(use discover.Image) bool {
		isElsewhere := len(opts.Platforms) > 0 && len(schedulable(use, opts.Platforms)) == 0
		if isElsewhere {
			opts.Logger.Info(fmt.Sprintf("%s: left out %s, which runs only on %s", use.At, use.Name, strings.Join(use.Architectures, ", ")))
		}
		return isElsewhere
	})
}

// withoutRepeatingPods drops the gap of a pod if its workload's own template, or an earlier pod of it, has the same gap.
func withoutRepeatingPods(gaps []Gap) []Gap {
	type identity struct{ image, namespace, workload, container, platforms string }
	identify := func(gap Gap) identity {
		return identity{gap.Name, gap.Namespace, gap.Workload, gap.Container, strings.Join(gap.Platforms, ",")}
	}
	listed := map[identity]bool{}
	for _, gap := range gaps {
		if gap.Workload == gap.Object {
			listed[identify(gap)] = true
		}
	}
	return slices.DeleteFunc(gaps, func(gap Gap) bool {
		isRepeat := gap.Workload != gap.Object && listed[identify(gap)]
		listed[identify(gap)] = true
		return isRepeat
	})
}
