package spec_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

func ExampleLoad() {
	s, err := spec.Load(spec.Input{
		Images:     []spec.Image{{Source: "busybox:1.37"}},
		ImagesFrom: []string{"-"},
		Stdin:      strings.NewReader("registry.k8s.io/kube-proxy:v1.34.3 # from kubeadm\n"),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(s.Pause.Source)
	for _, image := range s.Images {
		fmt.Println(image.Source)
	}
	// Output:
	// public.ecr.aws/eks-distro/kubernetes/pause:3.10
	// docker.io/library/busybox:1.37
	// registry.k8s.io/kube-proxy:v1.34.3
}

func ExampleScanManifests() {
	uses, err := spec.ScanManifests(strings.NewReader(`
kind: Pod
metadata: {name: web}
spec:
  containers:
    - {name: nginx, image: nginx}
`), "-")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(uses[0].Object, uses[0].Image, uses[0].PullPolicy)
	// Output: Pod/web docker.io/library/nginx:latest Always
}
