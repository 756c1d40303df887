//go:build linux

package e2e_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// bakeGroup bakes with no word of the pause image, whose default registry the node cannot reach.
func (r *rig) bakeGroup(group, args string) builder.InstallResult {
	r.t.Helper()
	return decode[builder.InstallResult](r.t, r.Must(prebake+" bake --json --group "+group+" "+args))
}

// listed returns the group, name and state of each baked image, with the registry's host left out.
func (r *rig) listed(flags string) string {
	r.t.Helper()
	var rows []string
	for _, image := range decode[builder.ListResult](r.t, r.Must(prebake+" list --json "+flags)).Images {
		rows = append(rows, fmt.Sprint(image.Group, " ", strings.TrimPrefix(image.Name, r.registry.Host+"/"), " ", image.State))
	}
	return strings.Join(rows, ", ")
}

func (r *rig) has(image string) bool {
	r.t.Helper()
	return r.Run("crictl inspecti -q "+image).Code == 0
}

func (r *rig) imageID(image string) string {
	r.t.Helper()
	return r.Must("crictl inspecti -o go-template --template '{{.status.id}}' " + image)
}

func TestBakesAddUp(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		shared := r.registry.Push("shared:1", testnode.PauseImage(t, "shared"))
		web := r.registry.Push("web:1", testnode.PauseImage(t, "web"))
		r.bake("--dockershim-socket " + r.app)
		pause := r.imageID(pauseName)

		if added := r.bakeGroup("web", web+" "+shared); len(added.Released) > 0 || added.Restarted || !added.Guard {
			t.Errorf("got %+v", added)
		}
		r.bakeGroup("data", "--verify containers "+shared)
		if again := r.bakeGroup("web", web+" "+shared); again.Changed {
			t.Errorf("the second run: %+v", again)
		}
		r.equal("the list", r.listed(""), "default "+pauseName+" whole, default app:1 whole, data shared:1 whole, web shared:1 whole, web web:1 whole")
		r.equal("the pause image", r.imageID(pauseName), pause)
		r.Must("[ -e /etc/tmpfiles.d/prebake-dockershim.conf ]")

		// The default group goes on by itself, and says what it lets go.
		r.contains(r.Must(prebake+" bake --dry-run --prune --pause-image "+r.pause), "would release and delete "+r.app)
		r.contains(r.pins(), r.app)
		r.contains(r.Must(prebake+" bake --prune --pause-image "+r.pause), "released and deleted "+r.app)

		r.contains(r.Must("prebake forget --group web --prune"), "released and deleted "+web, shared+" has left the group web")
		if pins := r.pins(); !strings.Contains(pins, shared) || strings.Contains(pins, r.app) || r.has(web) || r.has(r.app) {
			t.Errorf("pins: %s\n%s", pins, r.Must("crictl images"))
		}
		r.refuses("prebake forget --group web", `no group "web"`, "data, default")
		r.Must("prebake forget --group data")
		r.contains(r.ReadFile("/var/lib/prebake/receipt.json"), `"version": 1`)
		r.mustRunPod()
	}, "1.7", "2.4")
}

func TestTwoGroupsCannotWantOneNameAtTwoDigests(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("--no-guard")
	r.bakeGroup("web", r.app)
	r.registry.Push("app:1", testnode.PauseImage(t, "newer"))
	before := r.fingerprint()
	r.refuses(prebake+" bake --group data "+r.app, `"web"`, `"data"`, r.app)
	r.equal("the node", r.fingerprint(), before)

	for _, group := range []string{"../x", "a b", strings.Repeat("x", 64)} {
		if result := r.Run(prebake + " bake --group '" + group + "'"); result.Code != 2 {
			t.Errorf("%q: %s", group, result)
		}
	}
}

func TestANamedGroupThatNamesPauseReplacesIt(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	r.pause = r.registry.Push("pause:3.11", testnode.PauseImage(t, "newer"))
	r.bake("--group gpu")
	r.equal("the pause image", r.imageID(pauseName), r.imageID(r.pause))
	r.equal("the list", r.listed(""), "default "+pauseName+" whole, default app:1 whole")
	r.mustRunPod(r.app)
}

// A spec that says nothing of pause has the default one in its lock.
func TestANamedGroupObeysALockThatHasTheDefaultPause(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("")
	pause := r.imageID(pauseName)
	r.registry.Push("eks-distro/kubernetes/pause:3.10", testnode.PauseImage(t, "the default"))
	r.WriteFile("/root/team.yaml", "images: ["+r.app+"]\nregistries: [{host: public.ecr.aws, mirrors: ['"+r.registry.Host+"']}]\n")
	r.Must("prebake lock -f /root/team.yaml")
	r.contains(r.ReadFile("/root/prebake.lock"), spec.DefaultPauseImage)

	r.contains(r.Must(prebake+" bake --group team --locked -f /root/team.yaml 2>&1"), "the default one is not fetched")
	r.equal("the list", r.listed(""), "default "+pauseName+" whole, team app:1 whole")
	r.equal("the pause image", r.imageID(pauseName), pause)

	r.Must("prebake fetch --locked -f /root/team.yaml -o /root/team.tar")
	r.contains(r.Must("prebake install --group team /root/team.tar 2>&1"), "the bundle's is left out", spec.DefaultPauseImage)
	r.equal("the pause image", r.imageID(pauseName), pause)

	r.Must("prebake fetch --no-lock --adopt-pause -f /root/team.yaml -o /root/team.tar " + spec.DefaultPauseImage)
	r.Must("prebake install --group team /root/team.tar; " + r.isPinned(spec.DefaultPauseImage))
	r.equal("the pause image", r.imageID(pauseName), pause)
}

func TestTheReleaseRefusesAReceiptWithGroups(t *testing.T) {
	r := newRig(t, "2.4", "")
	r.Bind(testnode.ReleasedCLI(t), "/opt/released/prebake")
	r.Boot()
	r.Must("/opt/released/prebake bake --pause-image " + r.pause)
	r.bakeGroup("web", r.app)
	before := r.fingerprint()
	for _, command := range []string{"repair", "uninstall", "forget " + r.app, "bake --pause-image " + r.pause} {
		r.refuses("/opt/released/prebake "+command, "format version 2")
	}
	r.equal("the node", r.fingerprint(), before)
	r.Must("crictl rmi --all")
	r.Await(r.isPinned(r.app))
}

func TestPruneSparesWhatIsNotOursToDelete(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		push := func(name string) string { return r.registry.Push(name+":1", testnode.PauseImage(t, name)) }
		used, pinned, named := push("used"), push("pinned"), push("named")
		r.Must(ctr + "images pull --plain-http " + pinned + "; " + ctr + "images label " + pinned + " io.cri-containerd.pinned=pinned")
		r.bake(strings.Join([]string{r.app, used, pinned, named}, " "))
		r.Must(ctr + "images tag " + named + " example.com/theirs:1")
		r.Must(ctr + "images label example.com/theirs:1 io.cri-containerd.pinned=") // 1.7 copies the pin to a new tag
		r.WriteFile("/root/container.json", `{"metadata": {"name": "user"}, "image": {"image": "`+used+`"},
			"linux": {"security_context": {"namespace_options": {"network": 2, "pid": 1}}}}`)
		container := r.Must("crictl start $(crictl create --no-pull " + r.startPod() + " /root/container.json /root/pod.json)")

		fates := func(result builder.InstallResult) string {
			var all []string
			for _, image := range result.Released {
				all = append(all, fmt.Sprint(strings.TrimPrefix(image.Source, r.registry.Host+"/"), " ", image.Deleted, " ", image.Spared))
			}
			return strings.Join(all, "; ")
		}
		const want = "app:1 true ; named:1 false someone else has given it a name; pinned:1 false it has a pin that this run did not remove; used:1 false a container uses it"
		r.equal("the dry run", fates(r.bake("--prune --dry-run")), want)
		r.equal("the bake", fates(r.bake("--prune")), want)
		r.Await("! crictl inspecti " + r.app)
		r.mustRunPod(used, pinned, "example.com/theirs:1")
		r.Must(r.isPinned(pinned))

		r.Must("crictl rm -f " + container)
		r.bake("--prune")
		r.Await("! crictl inspecti " + used)
	}, "1.7", "2.4")
}

func TestTenRoundsOfPruningLeaveTheDiskAsAFreshBake(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		const measure = "du -skc /var/lib/containerd /var/lib/prebake | tail -n 1 | cut -f 1"
		var fresh int
		for round := range 11 {
			stamp := fmt.Sprint("round", round)
			r.pause = r.registry.Push("pause:3.10", testnode.PauseImage(t, stamp))
			r.registry.Push("app:1", testnode.Image(t, programLayer(t, stamp+"app"), testnode.Layer(t, testnode.File("noise", stamp+noise(4<<20)))))
			r.bake("--prune --no-guard --verify image " + r.app)
			if round == 0 {
				fresh = value[int](t)(strconv.Atoi(r.Must(measure)))
			}
		}
		last := value[int](t)(strconv.Atoi(r.Must(measure)))
		t.Logf("a fresh bake takes %d KiB, and the eleventh %d", fresh, last)
		if float64(last) > 1.05*float64(fresh) {
			t.Errorf("the disk has grown:\n%s", r.Must(listStore))
		}
		r.mustRunPod(r.app)
	}, "1.7", "2.4")
}

func TestListSaysHowEachImageStands(t *testing.T) {
	r := booted(t, "2.4")
	r.contains(r.Must(prebake+" list"), "no baked images")
	push := func(name string) string { return r.registry.Push(name+":1", testnode.PauseImage(t, name)) }
	gone, moved, loose := push("gone"), push("moved"), push("loose")
	zeros := r.registry.Push("zeros:1", testnode.Image(t, testnode.Layer(t, testnode.File("zeros", strings.Repeat("0", 8<<20)))))
	result := r.bake("--no-guard " + strings.Join([]string{r.app, gone, moved, loose, zeros}, " "))

	listed := decode[builder.ListResult](t, r.Must(prebake+" list --json")).Images
	if size := listed[len(listed)-1].SizeOnDisk; size < 8<<20 || size > 9<<20 {
		t.Errorf("8 MiB of zeros take %d bytes", size)
	}
	r.contains(r.Must(prebake+" list"), "GROUP", result.Images[0].Digest, "8.4 MB")

	r.Must("crictl rmi " + gone + "; " + ctr + "images tag --force " + r.app + " " + moved + "; " + ctr + "images label " + loose + " io.cri-containerd.pinned=")
	r.Must("find /var/lib/containerd -name zeros -delete")
	const want = "default " + pauseName + " whole, default app:1 whole, default gone:1 absent, default loose:1 incomplete, default moved:1 moved, default zeros:1 broken"
	r.equal("running", r.listed(""), want)
	r.Must("systemctl stop containerd; mkdir /mnt/tree; mount --rbind / /mnt/tree")
	r.equal("as a tree", r.listed("--root /mnt/tree"), want)
}

func TestForgettingASourceReleasesAllOfItsImages(t *testing.T) {
	r := booted(t, "2.4")
	other := r.registry.Push("other:1", testnode.PauseImage(t, "other"))
	for _, image := range []string{r.app, other} {
		r.Must("ctr -n maker images pull --plain-http " + image)
	}
	r.Must("ctr -n maker " + r.export() + "/root/two.tar " + r.app + " " + other)
	source := r.bake("oci-archive:/root/two.tar").Images[1].Source
	if released := decode[builder.ForgetResult](t, r.Must("prebake forget --json "+source)).Images; len(released) != 2 {
		t.Errorf("got %+v", released)
	}
	r.equal("the list", r.listed(""), "default "+pauseName+" whole")
}

func TestWhatAnImageOrAGroupLosesIsSaid(t *testing.T) {
	r := booted(t, "2.4")
	web := testnode.PauseImage(t, "web")
	stable := r.registry.Push("web:stable", web)
	numbered := r.registry.Push("web:1", web)
	r.bake("")
	r.bakeGroup("a", "--dockershim-socket "+stable)
	r.bakeGroup("b", numbered)

	r.contains(strings.Join(r.bakeGroup("a", "--dry-run --prune "+r.app).Warnings, "\n"), "no group wants the name "+stable)
	r.contains(r.Run("prebake forget --group a --prune").Stderr, "no group wants the name "+stable)
	if r.has(stable) || !r.has(numbered) {
		t.Errorf("got:\n%s", r.Must("crictl images"))
	}
	r.contains(strings.Join(r.bake("").Warnings, "\n"), "--dockershim-socket")
}
