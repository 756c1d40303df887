// Package testdump writes what kubectl prints of a made-up cluster. `make test-cluster` checks the same commands on a real dump.
package testdump

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// now is when every dump was taken.
var now = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func ago(age time.Duration) string { return now.Add(-age).Format(time.RFC3339) }

// List returns objects as kubectl lists them, with the list's kind after its items.
func List(objects ...string) string {
	return `{"apiVersion": "v1", "items": [` + "\n" + strings.Join(objects, ",\n") + "\n" + `], "kind": "List"}`
}

// Node is a Linux node for amd64 that is ten minutes old, unless its fields say otherwise.
type Node struct {
	Name   string
	Age    time.Duration
	Labels map[string]string
	// Sizes holds the size of each image. A key is the image's names, separated by spaces.
	Sizes map[string]int64
}

func (n Node) String() string {
	var images []string
	for names, size := range n.Sizes {
		images = append(images, fmt.Sprintf(`{"names": %s, "sizeBytes": %d}`, marshal(strings.Fields(names)), size))
	}
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"creationTimestamp": %q, "labels": %s, "name": %q},
		"status": {"images": [%s], "nodeInfo": {"architecture": %q, "operatingSystem": %q}}}`,
		ago(cmp.Or(n.Age, 10*time.Minute)), marshal(n.Labels), n.Name, strings.Join(images, ", "),
		cmp.Or(n.Labels["kubernetes.io/arch"], "amd64"), cmp.Or(n.Labels["kubernetes.io/os"], "linux"))
}

func marshal[T []string | map[string]string](value T) []byte {
	text, _ := json.Marshal(value) // strings always encode
	return text
}

// Pod is a running pod in the namespace "shop", with one container called "main".
type Pod struct {
	// Workload is a kind and a name, such as "Deployment/web".
	Workload, Node, Image string
	// Replica distinguishes the pods of a workload on one node.
	Replica int
	// Policy, ImageID and Phase are optional.
	Policy, ImageID, Phase string
	// Variables is how many environment variables the container has. They give a pod the bulk of a real one.
	Variables int
}

func (p Pod) String() string {
	const hash = "5d8f7c9b64"
	kind, owner, _ := strings.Cut(p.Workload, "/")
	if kind == "Deployment" {
		kind, owner = "ReplicaSet", owner+"-"+hash
	}
	var variables []string
	for i := range p.Variables {
		variables = append(variables, fmt.Sprintf(`{"name": "SETTING_%d", "value": "http://service-%d.shop.svc:8080/api"}`, i, i))
	}
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": {"pod-template-hash": %q}, "name": "%s-%s-%d", "namespace": "shop",
		"ownerReferences": [{"apiVersion": "apps/v1", "controller": true, "kind": %q, "name": %[2]q}]},
		"spec": {"containers": [{"env": [%[6]s], "image": %q, "imagePullPolicy": %q, "name": "main"}], "nodeName": %[3]q},
		"status": {"containerStatuses": [{"imageID": %[9]q, "name": "main"}], "phase": %q}}`,
		hash, owner, p.Node, p.Replica, kind, strings.Join(variables, ", "), p.Image, cmp.Or(p.Policy, "IfNotPresent"), p.ImageID, cmp.Or(p.Phase, "Running"))
}

// DaemonSet returns a DaemonSet in the namespace "shop", with one container called "main".
func DaemonSet(name, image string) string {
	return fmt.Sprintf(`{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": %q, "namespace": "shop"},
		"spec": {"template": {"spec": {"containers": [{"image": %q, "imagePullPolicy": "IfNotPresent", "name": "main"}]}}}}`, name, image)
}

// Event returns a "Pulled" event that a node's kubelet reported a minute ago.
func Event(node, message string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "count": 1, "eventTime": null, "involvedObject": {"fieldPath": "spec.containers{main}", "kind": "Pod"},
		"kind": "Event", "lastTimestamp": %q, "message": %q, "metadata": {"name": "event", "namespace": "shop"}, "reason": "Pulled",
		"source": {"component": "kubelet", "host": %q}}`, ago(time.Minute), message, node)
}

// Pulled returns the event of a pull that states no size, as kubelet 1.29 words it.
func Pulled(node, image string, took time.Duration) string {
	return Event(node, fmt.Sprintf("Successfully pulled image %q in %v (%v including waiting)", image, took, took+time.Minute))
}

// Present returns the event of an image that needed no pull.
func Present(node, image string) string {
	return Event(node, fmt.Sprintf("Container image %q already present on machine", image))
}
