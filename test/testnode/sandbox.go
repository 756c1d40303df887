//go:build linux

package testnode

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// ExpectFiles makes [Node.RunPod] fail unless a container of ref sees each regular file of image, whole.
func (n *Node) ExpectFiles(ref string, image v1.Image) {
	n.t.Helper()
	tree := mutate.Extract(image)
	defer tree.Close()
	var sums strings.Builder
	for files := tar.NewReader(tree); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(n.t, err)
		content, err := io.ReadAll(files)
		check(n.t, err)
		if header.Typeflag == tar.TypeReg {
			fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(content), header.Name)
		}
	}
	n.WriteFile("/etc/run-pod/"+ref, sums.String())
}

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
