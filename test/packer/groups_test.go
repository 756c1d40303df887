//go:build linux

package packer_test

import (
	"fmt"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// The default pause image is out of reach here, as it is in an air gap.
func TestATeamAddsToABaseWithNoWordOfPause(t *testing.T) {
	for _, fetchOn := range []string{"host", "guest"} {
		t.Run(fetchOn, func(t *testing.T) {
			r := bootedRig(t)
			succeeds(t, r.packer.Build(r.appTemplate("")))
			bakeTeam := func(image string) testnode.Result {
				return r.packer.Build(r.packer.Template(testnode.SSHUser, "",
					fmt.Sprintf("images = [%q]\ngroup = \"team\"\nprune = true\nverify = \"containers\"\nfetch_on = %q", image, fetchOn)))
			}
			old := r.registry.Push("tool:1", testnode.PauseImage(t, "old"))
			current := r.registry.Push("tool:2", testnode.PauseImage(t, "current"))
			succeeds(t, bakeTeam(old))
			succeeds(t, bakeTeam(current), "Released and deleted "+old, "a container was created from each baked image")
			r.Await("! crictl inspecti " + old)
			r.wantPodOffline(r.app, current)
		})
	}
}
