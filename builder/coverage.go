package builder

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/coverage"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// CoverageOptions are the options of [Coverage].
type CoverageOptions struct {
	Reporting
	// Against is a bundle, a lock or a receipt.
	Against string
	// Manifests are files of YAML or JSON, folders of such files, or "-" for Stdin.
	// They may be a dump of a cluster, as for [Suggest].
	Manifests []string
	Stdin     io.Reader
	// All also asks for each [spec.Mention].
	All bool
	// Platforms are those of the nodes, and a pod that runs on none of them is left out.
	// The default is those of a bundle or a receipt, and then such a pod is not covered.
	Platforms []string
	// Ignore holds patterns of repositories that are never reported as lacking, as the spec's ignore key does.
	Ignore []string
}

// CoverageReport says what workloads would still need a registry for.
type CoverageReport struct {
	Against string `json:"against"`
	// Kind is "bundle", "lock" or "receipt".
	Kind string `json:"kind"`
	// Platforms are those that the file states. If there are none, as in a lock, platforms were not checked.
	Platforms []string `json:"platforms,omitempty"`
	// Covered is whether nothing is lacking.
	Covered bool `json:"covered"`
	// Images counts the different names that the workloads ask for.
	Images int `json:"images"`
	// Lacking has each container or mention that asks for an image that is not there. A workload's pods count once.
	Lacking []Uncovered `json:"lacking"`
	// AlwaysPulled has each container whose pull policy sends it to the registry, even for a baked image.
	AlwaysPulled []Uncovered `json:"always_pulled"`
	// Drifted has each name under which the input's pods run another digest than the file has.
	Drifted []DigestDrift `json:"drifted"`
	// Outcome is nil unless the input has nodes or events.
	Outcome *BakeOutcome `json:"outcome,omitempty"`
}

// Uncovered is a place in a manifest that needs a registry. A mention has no pull policy.
type Uncovered struct {
	spec.Use
	// Platforms are those for which the image is lacking. None means that its name is not there at all.
	Platforms []string `json:"platforms,omitempty"`
	// Similar are a few names that are there, and differ in the registry or in the tag or digest.
	Similar []string `json:"similar,omitempty"`
}

// DigestDrift is a tag that means one image in the file and another on some nodes. A new node would run the file's image.
type DigestDrift struct {
	Image string `json:"image"`
	// Locked is the digest in the file, and Running the digest that the pods report.
	Locked  string `json:"locked"`
	Running string `json:"running"`
	Nodes   int    `json:"nodes"`
}

// BakeOutcome says what a bake did for a cluster's nodes. It counts an image once for each node, however many pods use it there.
type BakeOutcome struct {
	// Nodes counts the Linux nodes that the input lists or, if it lists none, that its pods and events name.
	Nodes int `json:"nodes"`
	// HasEvents says whether the input has events. Without them no pull is seen, and no saving is confirmed.
	HasEvents bool `json:"has_events"`
	// Saved is sorted by image.
	Saved []SavedPulls `json:"saved"`
	// Pulled is sorted by time, longest first.
	Pulled []ObservedPulls `json:"pulled"`
	// Unused are the sources of the baked images that no pod and no event names. The pause image is never among them.
	Unused []string `json:"unused"`
}

// SavedPulls is a baked image that nodes used without pulling it.
type SavedPulls struct {
	Image string `json:"image"`
	// Nodes counts the nodes whose kubelet found the image present, and whose events show that they never pulled it.
	Nodes int `json:"nodes"`
	// UnconfirmedNodes counts the other nodes that run the image. No event shows a pull, but such an event may have expired.
	UnconfirmedNodes int `json:"unconfirmed_nodes"`
}

// ObservedPulls is an image that nodes pulled, for one reason.
type ObservedPulls struct {
	Image string `json:"image"`
	// Reason is "not_baked"; "other_tag" if another version is baked; "other_platform"; "always" for that pull policy;
	// or "older_ami" if the file has the image and the node did not.
	Reason string `json:"reason"`
	Nodes  int    `json:"nodes"`
	// Seconds is the sum of the pull times that the events state.
	Seconds float64 `json:"seconds"`
	// Workloads ask for the image. Each is written as "Deployment/web in shop".
	Workloads []string `json:"workloads,omitempty"`
	// Similar is as in [Uncovered].
	Similar []string `json:"similar,omitempty"`
}

// Coverage says which images of some workloads a bundle, a lock or a receipt lacks, under the exact name and for the
// platform that each pod will ask for. Given nodes or events, it also says what the bake saved.
// Anything that may hide a pod's image, such as an unrendered template, is an error.
func Coverage(ctx context.Context, opts CoverageOptions) (*CoverageReport, error) {
	nodes, platformErr := spec.Spec{Platforms: opts.Platforms}.Normalize()
	ignore, ignoreErr := image.ParsePatterns(opts.Ignore)
	if err := errors.Join(platformErr, ignoreErr); err != nil {
		return nil, err
	}
	if slices.Contains(nodes.Platforms, spec.AllPlatforms) {
		nodes.Platforms = nil
	}
	c, err := catalog.Open(ctx, opts.Against, catalog.Options{})
	if err != nil {
		return nil, err
	}
	report, err := coverage.Check(c, coverage.Options{
		Manifests: opts.Manifests,
		Stdin:     opts.Stdin,
		All:       opts.All,
		Platforms: nodes.Platforms,
		Ignore:    ignore,
		Logger:    opts.logger(),
	})
	if err != nil {
		return nil, err
	}
	return &CoverageReport{
		Against:      opts.Against,
		Kind:         string(c.Kind),
		Platforms:    c.PlatformNames(),
		Covered:      len(report.Lacking) == 0,
		Images:       report.Images,
		Lacking:      convertAll(report.Lacking, publicGap),
		AlwaysPulled: convertAll(report.AlwaysPulled, publicGap),
		Drifted:      convertAll(report.Drifted, func(d coverage.Drift) DigestDrift { return DigestDrift(d) }),
		Outcome:      publicOutcome(report.Outcome),
	}, nil
}

func publicGap(gap coverage.Gap) Uncovered {
	use := spec.Use{
		Image:      gap.Name,
		File:       gap.At.File,
		Line:       gap.At.Line,
		Object:     gap.Object,
		Namespace:  gap.Namespace,
		Workload:   gap.Workload,
		Container:  gap.Container,
		PullPolicy: gap.PullPolicy,
	}
	return Uncovered{Use: use, Platforms: gap.Platforms, Similar: gap.Similar}
}

func publicOutcome(outcome *coverage.Outcome) *BakeOutcome {
	if outcome == nil {
		return nil
	}
	return &BakeOutcome{
		Nodes:     outcome.Nodes,
		HasEvents: outcome.HasEvents,
		Saved:     convertAll(outcome.Saved, func(s coverage.Saving) SavedPulls { return SavedPulls(s) }),
		Pulled:    convertAll(outcome.Pulled, func(p coverage.Pull) ObservedPulls { return ObservedPulls(p) }),
		Unused:    append([]string{}, outcome.Unused...),
	}
}
