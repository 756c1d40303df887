package cluster

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/discover"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// eventLifetime is the default of kube-apiserver's --event-ttl.
const eventLifetime = time.Hour

// Reader gathers a [Cluster] from the objects that [discover.ScanCluster] passes to it.
// Reading an object twice changes nothing, so dumps may overlap.
type Reader struct {
	selector Selector
	nodes    map[string]*Node
	// sizes holds the sizes that the selected nodes list, by the names under which they list them.
	sizes      map[string]int64
	containers map[placement]containerState
	events     map[imageOnNode]eventSummary

	listedNodes        map[*Node]bool
	hasPods, hasEvents bool
	newestEvent        time.Time
}

// container is a container of a workload, with all that its replicas have in common.
type container struct{ namespace, workload, name, image, pullPolicy string }

// placement is a container on a node.
type placement struct {
	container unique.Handle[container]
	node      *Node
}

type containerState struct {
	// imageID is the zero handle until a pod that has not finished is seen.
	imageID unique.Handle[string]
}

func (s containerState) isLive() bool { return s.imageID != unique.Handle[string]{} }

type imageOnNode struct {
	image unique.Handle[string]
	node  *Node
}

type eventSummary struct {
	pullTime      time.Duration
	size          int64
	pulled, found bool
}

// NewReader returns a reader of the nodes that selector accepts.
func NewReader(selector Selector) *Reader {
	return &Reader{
		selector:    selector,
		nodes:       map[string]*Node{},
		sizes:       map[string]int64{},
		containers:  map[placement]containerState{},
		events:      map[imageOnNode]eventSummary{},
		listedNodes: map[*Node]bool{},
	}
}

func (r *Reader) nodeNamed(name string) *Node {
	if r.nodes[name] == nil {
		r.nodes[name] = &Node{Name: name}
	}
	return r.nodes[name]
}

// Node implements [discover.Observer].
func (r *Reader) Node(listed discover.Node) {
	node := r.nodeNamed(listed.Name)
	r.listedNodes[node] = true
	node.Architecture = listed.Architecture
	node.created = listed.Created
	node.maxUnlistedSize = listed.MaxUnlistedSize
	// Fargate lists a node for each pod, but starts none of them from the user's machine image.
	canBeBaked := listed.OS != "windows" && listed.Labels["eks.amazonaws.com/compute-type"] != "fargate"
	node.selected = canBeBaked && r.selector(listed)
	if !node.selected {
		return
	}
	for name, size := range listed.ImageSizes {
		r.sizes[name] = max(r.sizes[name], size)
	}
}

// Pod implements [discover.Observer].
func (r *Reader) Pod(pod discover.Pod) {
	r.hasPods = true
	node := r.nodeNamed(pod.Node)
	for _, c := range pod.Containers {
		key := placement{unique.Make(container{c.Namespace, c.Workload, c.Container, c.Name, c.PullPolicy}), node}
		state := r.containers[key]
		if !pod.IsOver && (!state.isLive() || c.ImageID != "") {
			state.imageID = unique.Make(c.ImageID)
		}
		r.containers[key] = state
	}
}

// These match the messages of kubelet's "Pulled" events. In 1.29 a pull's message ends after the time including waiting,
// and in 1.31, 1.34 and 1.37 the size follows. From 1.34, "and can be accessed by the pod" may follow "on machine".
// See https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/images/image_manager.go.
var (
	pulledMessage = regexp.MustCompile(`Successfully pulled image "([^"]+)"(?: in ([0-9.hmsµun]*s))?(?: \([^)]*\))?(?:\. Image size: (\d+) bytes)?`)
	foundMessage  = regexp.MustCompile(`Container image "([^"]+)" already present on machine`)
)

// Event implements [discover.Observer].
func (r *Reader) Event(event discover.Event) {
	r.hasEvents = true
	if event.Last.After(r.newestEvent) {
		r.newestEvent = event.Last
	}
	if event.Reason != "Pulled" || event.Node == "" || strings.HasPrefix(event.FieldPath, "spec.ephemeralContainers") {
		return
	}
	match := pulledMessage.FindStringSubmatch(event.Message)
	isPull := match != nil
	if !isPull {
		match = foundMessage.FindStringSubmatch(event.Message)
	}
	if match == nil {
		return
	}
	name, err := image.ParseName(match[1])
	if err != nil {
		return
	}
	key := imageOnNode{unique.Make(name.String()), r.nodeNamed(event.Node)}
	summary := r.events[key]
	summary.found = summary.found || !isPull
	if isPull {
		// A part that the message lacks parses as 0, which stands for unknown.
		pullTime, _ := time.ParseDuration(match[2])
		size, _ := strconv.ParseInt(match[3], 10, 64)
		summary.pulled = true
		summary.pullTime = max(summary.pullTime, pullTime)
		summary.size = max(summary.size, size)
	}
	r.events[key] = summary
}

// Cluster returns what has been read. Call it after the scan, with the templates that the scan found.
func (r *Reader) Cluster(templates discover.Templates) *Cluster {
	c := &Cluster{ListedNodes: len(r.listedNodes), HasPods: r.hasPods, HasEvents: r.hasEvents}
	for _, name := range slices.Sorted(maps.Keys(r.nodes)) {
		node := r.nodes[name]
		node.selected = node.selected || c.ListedNodes == 0
		node.HasAllEvents = !r.newestEvent.IsZero() && r.newestEvent.Sub(node.created) < eventLifetime
		if node.selected {
			c.Nodes = append(c.Nodes, node)
		}
	}
	images := imagesByName{}
	r.addContainers(images, templates)
	r.addEvents(images)
	c.Images = slices.SortedFunc(maps.Values(images), func(a, b *Image) int { return cmp.Compare(a.Name, b.Name) })
	for _, entry := range c.Images {
		entry.Size = cmp.Or(r.listedSize(entry), entry.Size)
		for node, presence := range entry.Nodes {
			// An image ID shows that the node has the image.
			if entry.Size == 0 && presence.ImageID != "" {
				entry.MaxSize = max(entry.MaxSize, node.maxUnlistedSize)
			}
		}
		slices.Sort(entry.Workloads)
	}
	return c
}

type imagesByName map[string]*Image

func (images imagesByName) get(name string) *Image {
	if images[name] == nil {
		images[name] = &Image{Name: name, Nodes: map[*Node]Presence{}}
	}
	return images[name]
}

func (r *Reader) addContainers(images imagesByName, templates discover.Templates) {
	type workloadOfImage struct{ image, namespace, workload string }
	seen := map[workloadOfImage]bool{}
	imageOf := func(use discover.Image) *Image {
		entry := images.get(use.Name)
		entry.PullsAlways = entry.PullsAlways || use.AlwaysPulls()
		if key := (workloadOfImage{use.Name, use.Namespace, use.Workload}); !seen[key] {
			seen[key] = true
			entry.Workloads = append(entry.Workloads, strings.TrimSuffix(use.Workload+" in "+use.Namespace, " in "))
		}
		return entry
	}
	for placed, state := range r.containers {
		if !placed.node.selected {
			continue
		}
		c := placed.container.Value()
		use := discover.Image{Origin: discover.Origin{Namespace: c.namespace, Workload: c.workload, Container: c.name}, Name: c.image, PullPolicy: c.pullPolicy}
		asked := imageOf(use)
		presence := asked.Nodes[placed.node]
		presence.Asked = true
		presence.AskedAlways = presence.AskedAlways || use.AlwaysPulls()
		if state.isLive() {
			presence.ImageID = max(presence.ImageID, state.imageID.Value()) // the same choice in any order
		}
		asked.Nodes[placed.node] = presence
		if !state.isLive() {
			continue
		}

		if replacement, isOutdated := templates.Replacement(use); isOutdated {
			use = replacement
		}
		needed := imageOf(use)
		presence = needed.Nodes[placed.node]
		presence.Needed = true
		presence.Bakeable = presence.Bakeable || !use.AlwaysPulls()
		needed.Nodes[placed.node] = presence
	}
}

func (r *Reader) addEvents(images imagesByName) {
	for key, summary := range r.events {
		if !key.node.selected {
			continue
		}
		entry := images.get(key.image.Value())
		entry.Size = max(entry.Size, summary.size)
		presence := entry.Nodes[key.node]
		presence.Pulled, presence.Found, presence.PullTime = summary.pulled, summary.found, summary.pullTime
		entry.Nodes[key.node] = presence
	}
}

// listedSize returns the largest size that a node lists for the image, or 0. A node lists at most five names for an image,
// digests first, so the tag may be missing. The pods' image IDs then lead to the entry.
// See https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/nodestatus/setters.go, in Images.
func (r *Reader) listedSize(entry *Image) int64 {
	name, _ := image.NormalizeName(entry.Name) // it has been parsed before
	// Docker Engine lists the images of Docker Hub by their short names.
	short := strings.TrimPrefix(strings.TrimPrefix(name, "docker.io/"), "library/")
	size := max(r.sizes[name], r.sizes[short])
	for _, presence := range entry.Nodes {
		size = max(size, r.sizes[presence.ImageID])
	}
	return size
}
