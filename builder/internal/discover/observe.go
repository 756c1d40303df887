package discover

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Observer receives the objects of a dump that describe what a cluster is running. They may come in any order.
type Observer interface {
	Node(Node)
	Pod(Pod)
	Event(Event)
}

// Node is a node of a cluster.
type Node struct {
	Name   string
	Labels map[string]string
	// OS and Architecture are empty if the dump does not state them.
	OS, Architecture string
	// Created is zero if the dump does not state it.
	Created time.Time
	// ImageSizes holds the size of each image that the node lists, under each listed name.
	ImageSizes map[string]int64
	// MaxUnlistedSize is the size of the smallest listed image if the list is full, and 0 otherwise.
	// kubelet lists the largest images, so any image that is on the node and not in the list is no larger.
	MaxUnlistedSize int64
}

// Pod is a pod that has been assigned to a node, and that can run on Linux.
type Pod struct {
	Node string
	// IsOver is set if the pod has finished, was evicted or is being deleted.
	IsOver     bool
	Containers []PodContainer
}

// PodContainer is a container, an init container or an image volume of a pod.
type PodContainer struct {
	// Image has no place in a file, and no architectures.
	Image
	// ImageID is what the runtime reported: "repository@digest", the digest of the image's config, or nothing yet.
	ImageID string
}

// Event is a Kubernetes event, in either of its two APIs.
type Event struct {
	// Node is empty unless a node reported the event.
	Node    string
	Reason  string
	Message string
	// FieldPath says which container of a pod the event is about, as in "spec.containers{web}".
	FieldPath string
	// Last is when the event last happened. It is zero if the dump does not state it.
	Last time.Time
}

func observe(object node, observer Observer) {
	if !isBuiltIn(object) {
		return
	}
	switch object.get("kind").text() {
	case "Node":
		observer.Node(nodeOf(object))
	case "Event":
		observer.Event(eventOf(object))
	case "Pod":
		if object.get("spec", "nodeName").text() != "" && runsOnLinux(object.get("spec")) {
			observer.Pod(podOf(object))
		}
	}
}

// maxListedImages is the default of kubelet's nodeStatusMaxImages.
const maxListedImages = 50

func nodeOf(object node) Node {
	n := Node{
		Name:       label(object.get("metadata", "name").text()),
		Labels:     map[string]string{},
		Created:    timeOf(object.get("metadata", "creationTimestamp")),
		ImageSizes: map[string]int64{},
	}
	for _, e := range object.get("metadata", "labels").entries() {
		n.Labels[e.key] = e.value.text()
	}
	info := object.get("status", "nodeInfo")
	n.OS = cmp.Or(info.get("operatingSystem").text(), n.Labels["kubernetes.io/os"])
	n.Architecture = label(cmp.Or(info.get("architecture").text(), n.Labels["kubernetes.io/arch"]))
	var sizes []int64
	for _, listed := range object.get("status", "images").items() {
		size := sizeOf(listed.get("sizeBytes"))
		if size == 0 {
			continue
		}
		for _, name := range listed.get("names").items() {
			n.ImageSizes[name.text()] = size
		}
		sizes = append(sizes, size)
	}
	if len(sizes) >= maxListedImages {
		n.MaxUnlistedSize = slices.Min(sizes)
	}
	return n
}

// sizeOf returns 0 for a value that is no size. It accepts "5e6" and "5000000.0", as scripts that filter a dump may write.
func sizeOf(value node) int64 {
	const petabyte = 1e15
	if size, err := strconv.ParseFloat(value.text(), 64); err == nil && size > 0 && size < petabyte {
		return int64(size)
	}
	return 0
}

func podOf(object node) Pod {
	spec := object.get("spec")
	pod := Pod{Node: label(spec.get("nodeName").text()), IsOver: isOver(object, "Pod")}
	imageIDs := map[string]string{}
	for _, status := range slices.Concat(object.get("status", "initContainerStatuses").items(), object.get("status", "containerStatuses").items()) {
		imageIDs[status.get("name").text()] = status.get("imageID").text()
	}
	origin := Origin{Namespace: label(object.get("metadata", "namespace").text()), Workload: label(workloadOf(object, "Pod"))}
	add := func(container, written, policy, imageID string) {
		name, err := image.ParseName(written)
		if err != nil {
			return // the walk reports an invalid name
		}
		origin.Container = label(container)
		use := Image{Origin: origin, Name: name.String(), PullPolicy: cmp.Or(policy, defaultPullPolicy(name))}
		// cri-dockerd writes the ID as a URL.
		pod.Containers = append(pod.Containers, PodContainer{Image: use, ImageID: strings.TrimPrefix(strings.TrimPrefix(imageID, "docker-pullable://"), "docker://")})
	}
	for _, container := range slices.Concat(spec.get("initContainers").items(), spec.get("containers").items()) {
		name := container.get("name").text()
		add(name, container.get("image").text(), container.get("imagePullPolicy").text(), imageIDs[name])
	}
	for _, volume := range spec.get("volumes").items() {
		if source := volume.get("image"); source.exists() {
			add(volume.get("name").text(), source.get("reference").text(), source.get("pullPolicy").text(), "")
		}
	}
	return pod
}

// eventOf reads each field under its name in the core API, and then under its name in events.k8s.io.
func eventOf(object node) Event {
	last := cmp.Or(object.get("series", "lastObservedTime"), object.get("lastTimestamp"), object.get("deprecatedLastTimestamp"), object.get("eventTime"))
	return Event{
		Node:      label(cmp.Or(object.get("source", "host").text(), object.get("deprecatedSource", "host").text(), object.get("reportingInstance").text())),
		Reason:    object.get("reason").text(),
		Message:   cmp.Or(object.get("message"), object.get("note")).text(),
		FieldPath: cmp.Or(object.get("involvedObject"), object.get("regarding")).get("fieldPath").text(),
		Last:      timeOf(last),
	}
}

func timeOf(value node) time.Time {
	parsed, _ := time.Parse(time.RFC3339, value.text()) // zero stands for unknown
	return parsed
}
