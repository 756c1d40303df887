package builder

import (
	"fmt"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

func TestManyNamesGetAWarningWithTheirCost(t *testing.T) {
	r := newFetchRig(t)
	for i := range 10 {
		r.add(r.reg.Push(fmt.Sprintf("app%d:1", i), testregistry.Image(t, "linux/amd64", testregistry.Layer(fmt.Sprint(i), 10))))
	}
	inRegions := func(regions ...string) {
		for i := range r.opts.Spec.Images {
			r.opts.Spec.Images[i].EKSRegions = regions
		}
		r.fetch()
	}
	inRegions("eu-west-1", "us-east-1")
	if strings.Contains(r.log.String(), "eks_regions") {
		t.Errorf("two regions got a warning:\n%s", &r.log)
	}
	inRegions("all")
	r.wantWarning("have 1063 names, which add about 1s to every start of containerd")
	r.wantWarning("list in eks_regions only")
}
