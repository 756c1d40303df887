//go:build linux

package e2e_test

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// The gate is on by default from Kubernetes 1.35.
func TestABakedImageServesAsAVolumeOffline(t *testing.T) {
	r := newRig(t, "2.4", "")
	addKubelet(r)
	const config = "/etc/kubernetes/kubelet.yaml"
	r.WriteFile(config, strings.Replace(r.ReadFile(config), "99.9%", "0%", 1)+"imageGCHighThresholdPercent: 100\nfeatureGates: {ImageVolume: true}\n")
	model := r.registry.Push("model:1", testnode.Image(t, testnode.Layer(t, testnode.File("weights", "0.25"))))
	r.Boot()
	r.bake(r.app + " " + model)
	r.registry.Stop()

	r.WriteFile("/etc/kubernetes/manifests/app.yaml", `apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  hostNetwork: true
  containers: [{name: app, image: "`+r.app+`", volumeMounts: [{name: model, mountPath: /model}]}]
  volumes: [{name: model, image: {reference: "`+model+`", pullPolicy: IfNotPresent}}]
`)
	r.Must("systemctl start kubelet")
	r.Await(`[ -n "$(crictl ps -q --name app)" ]`)
	pid := r.Must(`crictl inspect -o go-template --template '{{.info.pid}}' "$(crictl ps -q --name app)"`)
	r.equal("the file in the pod's volume", r.Must("cat /proc/"+pid+"/root/model/weights"), "0.25")
}
