//go:build linux

package packer_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/packertest"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// TestAcceptance bakes real EKS images on EC2, in the caller's account and at their cost. It registers no AMI.
func TestAcceptance(t *testing.T) {
	if os.Getenv("PACKER_ACC") == "" {
		t.Skip("set PACKER_ACC=1 to launch instances in your AWS account")
	}
	dir := t.TempDir()
	packertest.Make(t, "install", "PACKER_PLUGIN_PATH="+dir)
	template := filepath.Join(testnode.Checkout(t), "test", "packer", "testdata", "acceptance.pkr.hcl")
	for _, command := range []string{"init", "build"} {
		cmd := exec.Command(testnode.Tool(t, "packer"), command, "-var", "region="+cmp.Or(os.Getenv("AWS_REGION"), "us-west-2"), template)
		cmd.Env = append(os.Environ(), "PACKER_PLUGIN_PATH="+dir)
		out, err := cmd.CombinedOutput()
		t.Logf("%s", out)
		if err != nil {
			t.Fatalf("packer %s: %v", command, err)
		}
		if command == "build" && !strings.Contains(string(out), "Proved: a sandbox starts") {
			t.Error("no sandbox was proved")
		}
	}
}
