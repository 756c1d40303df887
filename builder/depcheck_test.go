//go:build linux

package builder_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/version"
)

// go-digest refuses every digest whose hash is not linked in. A test's own program has them whatever the package imports.
func TestAProgramWithOnlyPackageSpecCanReadDigests(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "./spec").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, hash := range []string{"crypto/sha256", "crypto/sha512"} {
		if !slices.Contains(strings.Fields(string(out)), hash) {
			t.Errorf("package spec does not link %s", hash)
		}
	}
}

func TestImportsStayOnTheirSide(t *testing.T) {
	for _, side := range []struct {
		name     string
		packages []string
		// needed shows that the listing is of the right packages.
		needed    string
		forbidden string
	}{
		{
			name:      "the node's side, which works with no network,",
			packages:  []string{"./internal/bundle", "./internal/node/..."},
			needed:    "containerd/v2/client",
			forbidden: `/builder(/internal/fetch.*)?$|aws-sdk-go|packer-plugin-sdk|go-containerregistry`,
		},
		{
			name:      "the guard's program, which starts with containerd,",
			packages:  []string{"./internal/cmd/prebake-guard"},
			needed:    "containerd/v2/client",
			forbidden: `/builder(/internal/(fetch|trust|inventory).*)?$|aws-sdk-go|go-containerregistry|sigstore|notaryproject|cyclonedx|cobra|prometheus`,
		},
		{
			name:      "a program with only package builder",
			packages:  []string{"."},
			needed:    "internal/cloud",
			forbidden: `aws-sdk-go-v2/service/(ec2|ebs|ssm)`,
		},
		{
			name:      "the program that the plugin sends to a guest",
			packages:  []string{"-tags", version.GuestTags, "../cmd/prebake"},
			needed:    "builder/awscloud",
			forbidden: `aws-sdk-go-v2/service/(ec2|ebs|ssm)`,
		},
		{
			name:      "the race build",
			packages:  []string{"-test", "-tags", "noec2", "./...", "../cmd/...", "../packer/..."},
			needed:    "builder/awscloud",
			forbidden: `aws-sdk-go-v2/service/(ec2|ebs|ssm)`,
		},
		{
			name:      "fetch",
			packages:  []string{"./internal/fetch/..."},
			needed:    "aws-sdk-go",
			forbidden: `/builder(/internal/node.*)?$|containerd/v2/client|packer-plugin-sdk`,
		},
		{
			name:      "package spec",
			packages:  []string{"./spec"},
			needed:    "go.yaml.in/yaml",
			forbidden: `/builder(/internal/(fetch|node|bundle).*)?$|github.com/aws/|github.com/containerd/|go-containerregistry|packer-plugin-sdk|^net/http$`,
		},
	} {
		out, err := exec.Command("go", append([]string{"list", "-deps"}, side.packages...)...).Output()
		if err != nil || !strings.Contains(string(out), side.needed) {
			t.Fatalf("go list %s: %v\n%s", side.packages, err, out)
		}
		forbidden := regexp.MustCompile(side.forbidden)
		for pkg := range strings.FieldsSeq(string(out)) {
			if forbidden.MatchString(pkg) {
				t.Errorf("%s imports %s", side.name, pkg)
			}
		}
	}
}
