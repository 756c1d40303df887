//go:build linux

package testnode

import "fmt"

// RunSandbox has crictl start a host-network sandbox, sees that its process is still there a moment later,
// and removes it. No code of the product takes part.
func (n *Node) RunSandbox() error {
	n.t.Helper()
	return n.RunPod()
}

// RunPod is like [Node.RunSandbox], and also runs a container from each image, without pulling.
func (n *Node) RunPod(images ...string) error {
	n.t.Helper()
	script := "run-pod"
	for _, image := range images {
		script += fmt.Sprintf(" '%s'", image)
	}
	if r := n.Run(script); r.Code != 0 {
		return fmt.Errorf("crictl could not run a pod: %s", r)
	}
	return nil
}
