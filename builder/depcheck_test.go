//go:build linux

package builder_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// The node's side works with no network, and must not come to depend on one.
func TestTheNodesSideImportsNothingThatFetches(t *testing.T) {
	forbidden := regexp.MustCompile(`/builder(/internal/fetch.*)?$|aws-sdk-go|packer-plugin-sdk|go-containerregistry`)
	out, err := exec.Command("go", "list", "-deps",
		"./internal/bundle", "./internal/node/...").Output()
	if err != nil || !strings.Contains(string(out), "containerd/v2/client") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for pkg := range strings.FieldsSeq(string(out)) {
		if forbidden.MatchString(pkg) {
			t.Errorf("the node's side imports %s", pkg)
		}
	}
}
