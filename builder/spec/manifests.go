package spec

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/discover"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// Use is a place where a pod template in a Kubernetes manifest names an image.
type Use struct {
	// Image is the name in full.
	Image string `json:"image"`
	File  string `json:"file"`
	Line  int    `json:"line"`
	// Object is the kind and name, as in "Deployment/web".
	Object string `json:"object"`
	// Container is the name of the container, or of the image volume.
	Container string `json:"container"`
	// PullPolicy is the one that takes effect. With "Always" the pod needs its registry, baked or not.
	PullPolicy string `json:"pull_policy"`
	Namespace  string `json:"namespace,omitempty"`
	// Workload is the controller of a pod, as in "Deployment/web", or else the same as Object.
	// Of a workload's pods that are alike, only the first is listed.
	Workload string `json:"workload,omitempty"`
}

// Mention is a place outside the pod templates that names an image, as for an operator to start later.
// It is recognised by the form of the value and by its key, so it can be wrong.
type Mention struct {
	// Image is the name in full.
	Image string `json:"image"`
	File  string `json:"file"`
	Line  int    `json:"line"`
	// Object is the kind and name, as in "Deployment/web".
	Object    string `json:"object"`
	Namespace string `json:"namespace,omitempty"`
	// Container is set for a container's flag or variable.
	Container string `json:"container,omitempty"`
	// Kind is "flag", "variable", "config_map", "crd_default" or "field".
	Kind string `json:"kind"`
	// Key is the name of that flag, variable or field.
	Key string `json:"key"`
}

// Skip is something in a manifest that looks like an image, or may hold one, and was left out.
type Skip struct {
	File string `json:"file"`
	// Line is 0 for a folder.
	Line   int    `json:"line"`
	Object string `json:"object"`
	// Reason is "policy_pattern", "placeholder", "template", "helm_test", "windows", "invalid_name", "no_tag",
	// "no_registry", "chart" or "kustomization".
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Findings are the images that manifests name, in the order of the input.
type Findings struct {
	Uses     []Use     `json:"uses"`
	Mentions []Mention `json:"mentions"`
	Skipped  []Skip    `json:"skipped"`
}

// FindOptions are the options of [FindImages].
type FindOptions struct {
	// Manifests are files of YAML or JSON, folders of such files, or "-" for Stdin.
	Manifests []string
	Stdin     io.Reader
	// All says that the caller takes the mentions too. Without it, each is a warning.
	All bool
	// Ignore holds patterns of repositories to leave out, as [Spec.Ignore] does.
	Ignore []string
	// Logger gets a warning for all that is left out, and for each pod whose pull policy is Always. It may be nil.
	Logger *slog.Logger
}

// FindImages finds the images that Kubernetes manifests name, in pod templates and elsewhere.
// The error lists what could not be read. Even with an error, the findings cover all that could be read.
func FindImages(opts FindOptions) (Findings, error) {
	ignored, err := image.ParsePatterns(opts.Ignore)
	if err != nil {
		return Findings{}, err
	}
	problems := new(input.Problems)
	found := discover.Scan(opts.Stdin, opts.Manifests, problems).RefuseEmptyFiles(problems)
	// An unrendered template beside real images is only a skip. If the input has nothing else, the user gave the wrong input.
	if len(found.Uses) == 0 && len(found.Mentions) == 0 {
		found = found.RefuseGaps(problems)
	}
	found = found.Without(ignored)
	warnOf(found, opts.All, opts.Logger)
	return findingsOf(found), problems.Err()
}

// Images returns each image of the pod templates once, sorted. With all, it adds those of the mentions.
func (f Findings) Images(all bool) []string {
	images := []string{}
	for _, use := range f.Uses {
		images = append(images, use.Image)
	}
	if all {
		for _, mention := range f.Mentions {
			images = append(images, mention.Image)
		}
	}
	if len(images) == 0 {
		return images
	}
	return union(images)
}

// ScanManifests finds the images of every pod template in Kubernetes manifests, in YAML or JSON, whatever
// kind of object holds it. A name may be a folder, or "-" for stdin. The error lists every mistake, and
// all that may hide a pod's image, such as an unrendered template. [FindImages] finds more.
func ScanManifests(stdin io.Reader, names ...string) ([]Use, error) {
	problems := new(input.Problems)
	found := discover.Scan(stdin, names, problems).RefuseGaps(problems)
	return findingsOf(found).Uses, problems.Err()
}

func findingsOf(found discover.Result) Findings {
	findings := Findings{Uses: make([]Use, 0, len(found.Uses)), Mentions: []Mention{}, Skipped: []Skip{}}
	for _, use := range found.Uses {
		findings.Uses = append(findings.Uses, Use{
			Image:      use.Name,
			File:       use.At.File,
			Line:       use.At.Line,
			Object:     use.Object,
			Namespace:  use.Namespace,
			Workload:   use.Workload,
			Container:  use.Container,
			PullPolicy: use.PullPolicy,
		})
	}
	for _, mention := range found.Mentions {
		findings.Mentions = append(findings.Mentions, Mention{
			Image:     mention.Name,
			File:      mention.At.File,
			Line:      mention.At.Line,
			Object:    mention.Object,
			Namespace: mention.Namespace,
			Container: mention.Container,
			Kind:      string(mention.Kind),
			Key:       mention.Key,
		})
	}
	for _, skip := range found.Skipped {
		findings.Skipped = append(findings.Skipped, Skip{
			File:    skip.At.File,
			Line:    skip.At.Line,
			Object:  skip.Object,
			Reason:  string(skip.Reason),
			Message: skip.Message(),
		})
	}
	return findings
}

// warnOf logs what is left out, and each container that baking cannot help. It logs each container name and image once.
func warnOf(found discover.Result, takesMentions bool, logger *slog.Logger) {
	if logger == nil {
		return
	}
	found.WarnOfSkips(logger)
	type container struct{ name, image string }
	warned := map[container]bool{}
	for _, use := range found.Uses {
		if !use.AlwaysPulls() || warned[container{use.Container, use.Name}] {
			continue
		}
		warned[container{use.Container, use.Name}] = true
		logger.Warn(fmt.Sprintf("%s: %q in %s pulls %s with the policy Always, so baking cannot help it: set imagePullPolicy to IfNotPresent",
			use.At, use.Container, cmp.Or(use.Object, "a pod template"), use.Name))
	}
	if takesMentions {
		return
	}
	for _, mention := range found.OnlyMentioned() {
		logger.Warn(fmt.Sprintf("%s: left out %s, which %s names: `images --all` and manifests_all take it", mention.At, mention.Name, mention.Where()))
	}
}

// manifestSource is a file or folder of manifests from which a spec takes images.
type manifestSource struct {
	name input.Text
	// spec is the spec file that names the manifests. It is nil for a flag or a setting.
	spec          *specFile
	takesMentions bool
}

// addManifests queues manifests for [reader.readManifests]. Mentions are taken only from those in all.
func (r *reader) addManifests(owner *specFile, podsOnly, all []input.Text) {
	for _, name := range podsOnly {
		r.manifests = append(r.manifests, manifestSource{name: name, spec: owner})
	}
	for _, name := range all {
		r.manifests = append(r.manifests, manifestSource{name: name, spec: owner, takesMentions: true})
	}
}

var errNoImages = errors.New("the manifests name no image: did the command that wrote them fail?")

// readManifests adds the images of the queued manifests to the draft. Call it after all spec files are read,
// because the ignore patterns of every file apply. Anything that may hide a pod's image is an error,
// since nobody reviews this list.
func (r *reader) readManifests() {
	ignored := parseIgnore(r.draft.ignore, new(input.Problems)) // checker.ignore reports invalid patterns
	for _, source := range r.manifests {
		before := r.problems.Count()
		found := discover.Scan(r.stdin, []string{source.name.Value}, r.problems).RefuseGaps(r.problems)
		r.record(found.Files...)
		namesImages := len(found.Uses) > 0 || source.takesMentions && len(found.Mentions) > 0
		if !namesImages && r.problems.Count() == before {
			r.problems.Add(source.name.At, input.Problem{At: input.Place{File: source.name.Value}, Err: errNoImages})
		}
		found = found.Without(ignored)
		warnOf(found, source.takesMentions, r.logger)
		images := found.Uses
		if source.takesMentions {
			images = append(images, found.OnlyMentioned()...)
		}
		seen := map[string]bool{}
		for _, image := range images {
			if !seen[image.Name] {
				seen[image.Name] = true
				r.draft.images = append(r.draft.images, draftImage{source: input.Text{Value: image.Name, At: image.At}, spec: source.spec})
			}
		}
	}
	r.manifests = nil
}

// ignore returns the ignore patterns in full, sorted and without duplicates.
func (c checker) ignore(written []input.Text) []string {
	var texts []string
	for _, pattern := range parseIgnore(written, c.problems) {
		texts = append(texts, pattern.String())
	}
	return union(texts)
}

func parseIgnore(written []input.Text, problems *input.Problems) image.Patterns {
	var patterns image.Patterns
	for _, text := range written {
		pattern, err := image.ParsePattern(text.Value)
		if err != nil {
			problems.Addf(text.At, "ignore: %w", err)
			continue
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}
