// Package cluster reads a dump from kubectl, and says which images its nodes run and which they pulled.
//
// It keeps a few bytes for each container on each node, and nothing else of the dump.
package cluster

import (
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/discover"
)

// Cluster is what a dump shows of the nodes that were selected.
type Cluster struct {
	// Nodes are the selected Linux nodes. If the dump lists no node, they are the nodes that its pods and events name.
	Nodes []*Node
	// Images are sorted by name.
	Images []*Image
	// ListedNodes counts the dump's Node objects, whether they were selected or not.
	ListedNodes        int
	HasPods, HasEvents bool
}

// Node is a node of the cluster.
type Node struct {
	Name string
	// Architecture is empty if it is not known.
	Architecture string
	// HasAllEvents is set if the node is too young for any of its events to have expired.
	HasAllEvents bool

	created         time.Time
	maxUnlistedSize int64
	selected        bool
}

// Image is what the nodes did with the image of one name.
type Image struct {
	// Name is the name that pods ask for, in full.
	Name string
	// Size is the compressed size that kubelet reports, in bytes. It is 0 if no node and no event states it.
	Size int64
	// MaxSize is an upper bound on an unknown Size, or 0. See [discover.Node.MaxUnlistedSize].
	MaxSize int64
	// Workloads are those whose pods ask for the image, written as "Deployment/web in shop", and sorted.
	Workloads []string
	// PullsAlways is set if any pod asks for the image with the pull policy Always.
	PullsAlways bool
	// Nodes has an entry for each node on which a pod asks for the image, or an event mentions it.
	Nodes map[*Node]Presence
}

// Presence is what one node did with one image.
type Presence struct {
	// ImageID is as in [discover.PodContainer], for a pod that has not finished.
	ImageID string
	// PullTime is that of the longest pull, without the time spent waiting for other pulls. It is 0 if it is not known.
	PullTime time.Duration
	// Pulled is set if an event says that the node pulled the image, and Found if an event says that the image was already there.
	Pulled, Found bool
	// Asked is set if any pod on the node asks for the image, even a finished pod.
	// AskedAlways is set if such a pod has the pull policy Always.
	Asked, AskedAlways bool
	// Needed is set if a new node that took this node's place would need the image.
	// Bakeable is set if it would need the image for a pod whose pull policy is not Always.
	Needed, Bakeable bool
}

// Selector reports whether a node is part of the pool to look at.
type Selector func(discover.Node) bool
