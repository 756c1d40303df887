package builder

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

const releasedFiles = "../test/released/testdata/e51e756/"

// The release wrote this lock, and then baked a node from it.
func TestAReceiptAgreesWithItsLock(t *testing.T) {
	const receipt = releasedFiles + "node/var/lib/prebake/receipt.json"
	d, err := Diff(t.Context(), releasedFiles+"prebake.lock", receipt)
	if err != nil || !d.Empty() || d.New.Kind != "receipt" {
		t.Errorf("got %+v, %v", d, err)
	}

	manifest := "containers: [{image: " + spec.DefaultPauseName + "}, {image: 'absent:1'}]"
	report, err := Coverage(t.Context(), CoverageOptions{Against: receipt, Manifests: []string{"-"}, Stdin: strings.NewReader(manifest)})
	if err != nil || report.Images != 2 || len(report.Lacking) != 1 || report.Lacking[0].Image != "docker.io/library/absent:1" {
		t.Errorf("got %+v, %v", report, err)
	}
}
