package discover

import (
	"cmp"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// isBuiltIn reports whether an object belongs to Kubernetes itself. A custom resource may reuse a kind such as Node.
func isBuiltIn(object node) bool {
	group, _, hasGroup := strings.Cut(object.get("apiVersion").text(), "/")
	return !hasGroup || !strings.Contains(group, ".") || group == "events.k8s.io"
}

// isOver reports whether an object will start no more containers: a pod that has finished, was evicted or is being
// deleted, a finished Job, or a ReplicaSet that its Deployment keeps only as history.
func isOver(object node, kind string) bool {
	switch kind {
	case "Pod":
		phase := object.get("status", "phase").text()
		return phase == "Succeeded" || phase == "Failed" || object.get("metadata", "deletionTimestamp").exists()
	case "Job":
		return slices.ContainsFunc(object.get("status", "conditions").items(), func(condition node) bool {
			isFinal := slices.Contains([]string{"Complete", "Failed"}, condition.get("type").text())
			return isFinal && condition.get("status").text() == "True"
		})
	case "ReplicaSet":
		return object.get("spec", "replicas").text() == "0" && controllerOf(object).exists()
	}
	return false
}

// controllerOf returns the owner reference of the object's controller, or else its first owner.
func controllerOf(object node) node {
	owners := object.get("metadata", "ownerReferences").items()
	if len(owners) == 0 {
		return node{}
	}
	return owners[max(0, slices.IndexFunc(owners, func(owner node) bool { return owner.get("controller").text() == "true" }))]
}

// workloadOf returns the kind and name of the workload that an object belongs to, or else of the object itself.
func workloadOf(object node, kind string) string {
	name := object.get("metadata", "name").text()
	owner := controllerOf(object)
	if !owner.exists() || kind != "Pod" && kind != "ReplicaSet" {
		return kind + "/" + name
	}
	ownerKind, ownerName := owner.get("kind").text(), owner.get("name").text()
	// A Deployment names its ReplicaSets by adding this hash to its own name.
	hash := object.get("metadata", "labels", "pod-template-hash").text()
	if deployment, ok := strings.CutSuffix(ownerName, "-"+hash); ok && ownerKind == "ReplicaSet" {
		return "Deployment/" + deployment
	}
	// kubelet names a static pod by adding the node's name.
	if ownerKind == "Node" {
		return "StaticPod/" + strings.TrimSuffix(name, "-"+ownerName)
	}
	return ownerKind + "/" + ownerName
}

// Templates holds the containers of DaemonSets' pod templates. A new node runs a DaemonSet's template,
// even while most existing nodes still run the previous version.
type Templates map[templateKey]Image

type templateKey struct{ namespace, workload, container string }

func templateKeyOf(origin Origin) templateKey {
	return templateKey{origin.Namespace, origin.Workload, origin.Container}
}

func (t Templates) add(use Image) {
	if strings.HasPrefix(use.Object, "DaemonSet/") {
		t[templateKeyOf(use.Origin)] = use
	}
}

// Replacement returns the container that a new node runs in place of a pod's container, if the pod is outdated.
// Only versions are compared, because an admission webhook may have rewritten the pod's registry or added a digest.
func (t Templates) Replacement(running Image) (Image, bool) {
	template, ok := t[templateKeyOf(running.Origin)]
	if !ok || template.Name == running.Name {
		return Image{}, false
	}
	return template, versionOf(template.Name) != versionOf(running.Name)
}

func versionOf(name string) string {
	parsed, _ := image.ParseName(name) // the scan has parsed it before
	return cmp.Or(parsed.Tag, parsed.Digest.String())
}
