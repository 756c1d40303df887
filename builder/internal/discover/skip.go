package discover

import "fmt"

// Reason says why something was skipped. Its text is what --json reports.
type Reason string

// The reasons.
const (
	Pattern     Reason = "policy_pattern"
	Placeholder Reason = "placeholder"
	Template    Reason = "template"
	HelmTest    Reason = "helm_test"
	Windows     Reason = "windows"
	InvalidName Reason = "invalid_name"
	NoTag       Reason = "no_tag"
	NoRegistry  Reason = "no_registry"
	Chart       Reason = "chart"
	Kustomize   Reason = "kustomization"
	Empty       Reason = "empty"
)

// Skip is something that looks like an image, or may hold one, and was left out.
type Skip struct {
	Origin
	Reason Reason
	// Detail is the pattern, the repository or the folder, or why a name is invalid.
	Detail string
	// Hides is whether a pod's image may be missing from the result because of it.
	Hides bool
}

// Message says what was skipped and why, without the place.
func (s Skip) Message() string {
	if s.Object == "" {
		return s.cause()
	}
	return s.Object + ": " + s.cause()
}

func (s Skip) cause() string {
	switch s.Reason {
	case Pattern:
		return fmt.Sprintf("%.100q is a policy's pattern, not an image", s.Detail)
	case Placeholder:
		return `"auto" stands for an image that is injected later: read the pods of a running cluster to get it`
	case Template:
		return "this is an unrendered template: render it first, as with `helm template` or `envsubst`"
	case HelmTest:
		return "it is a Helm test, which an install does not run"
	case Windows:
		if s.Detail != "" {
			return fmt.Sprintf("%.100q is for Windows nodes", s.Detail)
		}
		return "it does not run on Linux nodes, but on Windows"
	case NoTag:
		return fmt.Sprintf("%q may be an image, but nothing beside it gives a tag: add it yourself if it is", s.Detail)
	case NoRegistry:
		return fmt.Sprintf("%q may be an image, but nothing beside it gives a registry: add it yourself if it is", s.Detail)
	case Empty:
		return "it is empty: did the command that wrote it fail?"
	case Chart:
		return fmt.Sprintf("this is a Helm chart, whose images show only once it is rendered: pipe `helm template %s` to `prebake images -`", s.Detail)
	case Kustomize:
		return fmt.Sprintf("this is a kustomization, which may replace images: pipe `kubectl kustomize %s` to `prebake images -`", s.Detail)
	}
	return s.Detail
}
