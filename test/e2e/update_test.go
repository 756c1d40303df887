//go:build linux

package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// baseLayer is large enough to show whether a file carries it.
func baseLayer(t *testing.T) v1.Layer {
	t.Helper()
	return testnode.Layer(t, testnode.File("noise", noise(6<<20)))
}

func TestTheSecondYear(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		base := baseLayer(t)
		web := r.publish("web:stable", "web1", base, programLayer(t, "web1"))
		cache := r.publish("cache:1", "cache1", programLayer(t, "cache1"))
		db := r.publish("db:1", "db1", base, programLayer(t, "db1"))

		// A platform team's base, and two teams that add to it.
		r.WriteFile("/root/base/prebake.yaml", "version: 1\npause: {source: "+r.pause+"}\nimages: ["+r.app+"]\n")
		r.WriteFile("/root/web/prebake.yaml", "version: 1\npause: {adopt: true}\nimages: ["+web.ref+", "+cache.ref+"]\n")
		r.WriteFile("/root/data/prebake.yaml", "version: 1\npause: {adopt: true}\nimages: ["+db.ref+", "+cache.ref+"]\n")
		r.Must("for team in base web data; do cd /root/$team; " + prebake + " lock; " + prebake + " fetch --locked -o week1.tar; done")

		// A week later two tags have moved, and the web team takes one.
		newWeb := r.publish("web:stable", "web2", base, programLayer(t, "web2"))
		r.registry.Push("cache:1", testnode.PauseImage(t, "not wanted"))
		r.Must("cd /root/web; cp prebake.lock old.lock; " + prebake + " lock --update " + web.ref)
		diff := r.Must("cd /root/web; " + prebake + " diff old.lock prebake.lock")
		if !strings.Contains(diff, web.ref) || strings.Contains(diff, cache.ref) {
			t.Errorf("the diff:\n%s", diff)
		}
		r.Must("cd /root/web; " + prebake + " fetch --locked --since week1.tar -o week2.tar")
		newLayer := value[int64](t)(programLayer(t, "web2").Size())
		if size := value[int](t)(strconv.Atoi(r.Must("stat -c %s /root/web/week2.tar"))); int64(size) > newLayer+1e6 {
			t.Errorf("the delta has %d bytes, for a layer of %d", size, newLayer)
		}

		// From here on, the node is across the air gap.
		r.registry.Stop()
		r.Must("cd /root; " + prebake + " install base/week1.tar; prebake install --group web web/week1.tar; prebake install --group data data/week1.tar")
		old := r.imageID(web.ref)
		r.contains(r.Must("cat /root/web/week2.tar | prebake install --group web --prune --verify containers -"), "released and deleted "+web.ref)
		r.Await("! crictl inspecti " + old)
		r.equal("the new image", r.imageID(web.ref), value[v1.Hash](t)(newWeb.image.ConfigName()).String())

		r.Shutdown()
		r.Must("rm -rf /var/lib/containerd")
		r.bootAndRecover(r.app, web.ref, cache.ref, db.ref)
		r.equal("the list", r.listed(""), "default "+pauseName+" whole, default app:1 whole, data cache:1 whole, data db:1 whole, web cache:1 whole, web web:stable whole")
		r.Must("prebake doctor --deep --strict")
	}, "1.7", "2.4")
}

// weeks writes week1.tar, and week2.tar as a delta of it in which the application has changed. It returns the application.
func (r *rig) weeks() string {
	r.t.Helper()
	base := baseLayer(r.t)
	ref := r.registry.Push("web:1", testnode.Image(r.t, base, programLayer(r.t, "week1")))
	r.Must("mv " + r.fetch(ref) + " /var/tmp/week1.tar")
	r.registry.Push("web:1", testnode.Image(r.t, base, programLayer(r.t, "week2")))
	r.Must("mv " + r.fetch("--since /var/tmp/week1.tar "+ref) + " /var/tmp/week2.tar")
	r.registry.Stop()
	return ref
}

const bakedState = listStore + "; md5sum /etc/containerd/config.toml; cat /var/lib/prebake/receipt.json || true; ls -R /var/lib/prebake || true"

func TestADeltaWithoutItsBaseChangesNothing(t *testing.T) {
	r := booted(t, "2.4")
	ref := r.weeks()
	refused := func() {
		t.Helper()
		r.Must(collect)
		before := r.Must(bakedState)
		r.refuses(prebake+" install --no-guard /var/tmp/week2.tar", `"week1.tar"`, "prebake join")
		r.contains(r.Run(prebake+" install --no-guard --json - </var/tmp/week2.tar").Stdout, `"kind": "not_found"`)
		r.equal("the node", r.Must(bakedState), before)
	}
	refused()
	r.refuses(prebake+" install --dry-run /var/tmp/week2.tar", `"week1.tar"`)

	// The kept copy alone is enough of a base, and so is the store alone.
	for _, loss := range []string{"crictl rmi --all; " + collect, "rm -r /var/lib/prebake/blobs"} {
		r.Must(prebake + " install --no-guard --prune /var/tmp/week1.tar; " + loss + "; " + prebake + " install --no-guard --prune /var/tmp/week2.tar")
		r.mustRunPod(ref)
		r.Must(prebake + " doctor --deep --strict")
	}

	r.Must(prebake + " install --no-guard --prune /var/tmp/week1.tar; crictl rmi --all; " + collect)
	r.Must("printf XXXX | dd of=$(find /var/lib/prebake/blobs -size +5M) bs=1 seek=500 conv=notrunc")
	refused()
}

func TestACutPipeChangesNothing(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("--no-guard")
	r.weeks()
	r.Must(collect)
	before := r.Must(bakedState)
	for _, size := range []string{"0", "3000", "4000000", "-1536"} {
		r.Must("head -c " + size + " /var/tmp/week1.tar >/var/tmp/cut")
		result := r.Run("cat /var/tmp/cut | " + prebake + " install --no-guard --json -")
		if result.Code != 1 || size != "0" && !strings.Contains(result.Stdout, `"kind": "damaged_bundle"`) {
			t.Errorf("cut at %s: %s", size, result)
		}
		r.equal("cut at "+size, r.Must(bakedState), before)
	}
}

// killAfter starts a command, and kills it some milliseconds after a test of the shell first holds.
// It reports whether the command was still running then.
func (r *rig) killAfter(command, condition string, milliseconds int) (hit bool) {
	r.t.Helper()
	pause := ""
	if milliseconds > 0 {
		pause = fmt.Sprintf("sleep 0.%03d; ", milliseconds)
	}
	status := r.Must(fmt.Sprintf("%s >/dev/null 2>&1 & until %s || ! kill -0 $!; do :; done; %skill -KILL $! || true; wait $! || echo $?", command, condition, pause))
	if status != "" && status != "137" {
		r.t.Fatalf("before it was killed, %s exited %s", command, status)
	}
	return status != ""
}

const noKillHit = "each run had ended before its kill, so nothing was tested"

func TestAKilledForgetHasFinishedOrCanBeRerun(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	ref := r.weeks()
	const forget = prebake + " forget --group web --prune"
	files := []string{"notes.json", "receipt.json"}
	anyHit := false
	for round := 0; round < len(files) || !anyHit; round++ { // it is quick, so on a busy machine a kill can come late
		if round == 10 {
			t.Fatal(noKillHit)
		}
		r.Must(prebake + " install --group web /var/tmp/week1.tar; touch /run/began")
		anyHit = r.killAfter(forget, "[ /var/lib/prebake/"+files[round%len(files)]+" -nt /run/began ]", 0) || anyHit
		r.mustRunPod(r.app)

		if strings.Contains(r.listed(""), "web") {
			r.Must(forget)
		}
		r.Await("! crictl inspecti " + ref)
		r.Must("prebake doctor --strict")
	}
}

func TestAKilledUpdateLeavesAWorkingNodeAndARerunFinishes(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.bake(r.app)
		ref := r.weeks()
		const update = prebake + " install --group web --prune /var/tmp/week2.tar"
		random := rand.New(rand.NewPCG(14, uint64(r.version[2])))
		anyHit := false
		// Timing varies by machine, so the kill follows a step of the install's own, by a random moment.
		for _, step := range []string{
			"[ -e /var/lib/prebake/scratch ]",
			"[ /var/lib/prebake/blobs/sha256 -nt /run/began ]",
			"[ /var/lib/prebake/notes.json -nt /run/began ]",
			"[ /var/lib/prebake/receipt.json -nt /run/began ]",
			"[ ! -e /var/lib/prebake/blobs/sha256/OLD ]",
		} {
			r.Must(prebake + " install --group web --prune /var/tmp/week1.tar; touch /run/began")
			old := r.imageID(ref)
			condition := strings.Replace(step, "OLD", strings.TrimPrefix(old, "sha256:"), 1)
			anyHit = r.killAfter(update, condition, random.IntN(20)) || anyHit
			r.mustRunPod(r.app, ref)

			r.Must(update)
			r.Await("! crictl inspecti " + old)
			r.Must("prebake doctor --strict")
			r.equal("snapshots after "+step, r.Must(collect+"; "+ctr+"snapshots ls | grep -c Committed"), "4")
			r.equal("kept blobs after "+step, r.Must("find /var/lib/prebake/blobs -type f | wc -l"), "10")
		}
		if !anyHit {
			t.Error(noKillHit)
		}
	}, "1.7", "2.4")
}
