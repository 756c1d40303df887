package builder

import (
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/suggest"
)

// SuggestOptions are the options of [Suggest].
type SuggestOptions struct {
	// Dumps hold the output of `kubectl get nodes,pods,daemonsets,events -A -o json`, in any order and split in any way.
	// Each is a file, a folder, or "-" for Stdin. Only the pods are required.
	Dumps []string
	Stdin io.Reader
	// Selector picks one pool of nodes by their labels, in kubectl's syntax. The default is every Linux node.
	Selector string
	// Budget bounds the total compressed size of the suggested images, in bytes. 0 means no bound.
	Budget int64
	// Ignore holds patterns of repositories to leave out, as the spec's ignore key does.
	Ignore []string
}

// Validate returns every mistake in the options. It reads no file.
func (o SuggestOptions) Validate() error {
	_, err := o.parse()
	return err
}

func (o SuggestOptions) parse() (suggest.Options, error) {
	ignore, err := image.ParsePatterns(o.Ignore)
	selector, selectorErr := labels.Parse(o.Selector)
	if selectorErr != nil {
		err = errors.Join(err, fmt.Errorf("selector %q is not a label selector such as pool=gpu: %w", o.Selector, selectorErr))
	}
	if o.Budget < 0 {
		err = errors.Join(err, errors.New("the budget is negative"))
	}
	return suggest.Options{Dumps: o.Dumps, Stdin: o.Stdin, Selector: selector, Budget: o.Budget, Ignore: ignore}, err
}

// Suggestion says which images are worth baking.
type Suggestion struct {
	// Nodes counts the nodes of the pool.
	Nodes int `json:"nodes"`
	// Images are worth baking, best first.
	Images []SuggestedImage `json:"images"`
	// LeftOut are the other images that the nodes run, in the same order.
	LeftOut []SuggestedImage `json:"left_out"`
}

// SuggestedImage is an image that the nodes run, with the evidence for baking it.
type SuggestedImage struct {
	// Image is the name in full.
	Image string `json:"image"`
	// Nodes counts the nodes on which baking the image would help. If Reason is "always", it counts all that run the image.
	Nodes int `json:"nodes"`
	// Size is the compressed size in bytes, as kubelet reports it. It is 0 if the input does not state it.
	Size int64 `json:"size,omitempty"`
	// MaxSize is set if Size is unknown because the image is smaller than the 50 images that its nodes list.
	// The image is no larger than MaxSize, which is what it costs of a budget.
	MaxSize int64 `json:"max_size,omitempty"`
	// PullSeconds is the median time of a pull, on the number of nodes that Pulls gives. Both are 0 if no event states a time.
	PullSeconds float64 `json:"pull_seconds,omitempty"`
	Pulls       int     `json:"pulls"`
	// Workloads ask for the image. Each is written as "DaemonSet/agent in kube-system".
	Workloads []string `json:"workloads"`
	// Reason says why an image was left out: "ignored", "always" for that pull policy, "few_nodes", "over_budget",
	// or "unknown_size", which matters only under a budget.
	Reason string `json:"reason,omitempty"`
}

// Suggest ranks the images of a cluster by the waiting that baking them would save a new node, for each byte.
// It leaves out an image that under a quarter of the nodes run, or only one node of several. It uses no network.
func Suggest(opts SuggestOptions) (*Suggestion, error) {
	parsed, err := opts.parse()
	if err != nil {
		return nil, err
	}
	result, err := suggest.Run(parsed)
	if err != nil {
		return nil, err
	}
	public := func(i suggest.Image) SuggestedImage { return SuggestedImage(i) }
	return &Suggestion{Nodes: result.Nodes, Images: convertAll(result.Images, public), LeftOut: convertAll(result.LeftOut, public)}, nil
}
