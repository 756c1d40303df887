//go:build linux

package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testdump"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```")
	// fileHeader starts a block that the reader saves under that name.
	fileHeader = regexp.MustCompile(`^# (\S+\.yaml)\n`)
	// guideCommand is one line, or a command with its here-document.
	guideCommand = regexp.MustCompile(`(?m)^.*<<END\n(?s:.*?)^END$|^.+$`)
)

// reader follows a guide in a folder of its own. The node sees that folder as /srv.
type reader struct {
	*rig
	dir string
	// hosts replaces the guides' registries with those of the test.
	hosts *strings.Replacer
}

// Every shell block of a guide is run, in order, unless it starts with "# Needs AWS.".
func TestTheGuidesCommandsWork(t *testing.T) {
	guides, _ := filepath.Glob(filepath.Join(testnode.Checkout(t), "docs/guides/*.md"))
	if len(guides) == 0 {
		t.Fatal("there is no guide")
	}
	for _, guide := range guides {
		page, err := os.ReadFile(guide)
		if err != nil {
			t.Fatal(err)
		}
		if !regexp.MustCompile("(?m)^```sh\n[^#]").Match(page) {
			continue
		}
		t.Run(filepath.Base(guide), func(t *testing.T) {
			r := newReader(t, string(page))
			for _, block := range fencedBlock.FindAllStringSubmatch(r.hosts.Replace(string(page)), -1) {
				if header := fileHeader.FindStringSubmatch(block[2]); header != nil {
					r.save(header[1], block[2])
				}
				if block[1] == "sh" && !strings.HasPrefix(block[2], "# Needs AWS.") {
					for _, command := range guideCommand.FindAllString(block[2], -1) {
						r.run(command)
					}
				}
			}
		})
	}
}

// newReader returns what the guides take for granted: a locked spec in version control, a signed image, a cluster,
// and a node that has the pause image.
func newReader(t *testing.T, page string) reader {
	r := reader{rig: newRig(t, "2.4", ""), dir: t.TempDir()}
	public, internal := r.Registry(), r.Registry()
	r.hosts = strings.NewReplacer(
		"public.ecr.aws", public.Host, "registry.example.com", r.registry.Host, "registry.internal.example", internal.Host,
		"linux/amd64", "linux/"+runtime.GOARCH)
	pause := public.Push("eks-distro/kubernetes/pause:3.10", testnode.PauseImage(t, "pause"))
	agent := r.registry.Push("agent:1.4", testnode.PauseImage(t, "agent"))
	for _, name := range []string{"web:2.4", "model:1"} {
		r.registry.Push(name, testnode.PauseImage(t, name))
	}
	if strings.Contains(page, "cosign") {
		signer := testsign.NewCosign(t, testsign.Bundle)
		r.sign(signer, agent)
		r.run("cp " + signer.PublicKey + " cosign.pub")
	}
	node := testdump.Node{Name: "a", Labels: map[string]string{"karpenter.sh/nodepool": "gpu"}, Sizes: map[string]int64{agent: 1e6}}
	r.save("dump", testdump.List(node.String(), testdump.Pod{Workload: "Deployment/agent", Node: "a", Image: agent}.String()))

	r.save("prebake.yaml", "pause: "+pause+"\nimages: ["+agent+"]\n")
	r.run(`prebake lock; git init -q; git add prebake.*
		for message in first second; do git -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m $message; done`)
	r.Bind(r.dir, "/srv")
	if regexp.MustCompile(`(?m)^sudo prebake (bake|install|doctor)`).MatchString(page) {
		r.Boot()
		r.bake("")
	}
	return r
}

func (r reader) save(name, content string) {
	r.t.Helper()
	file := filepath.Join(r.dir, name)
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		r.t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte(content), 0o644); err != nil {
		r.t.Fatal(err)
	}
}

// run runs a command with sudo on the node, and any other beside the node, as on a CI machine.
func (r reader) run(command string) {
	r.t.Helper()
	command, needsRoot := strings.CutPrefix(command, "sudo ")
	switch {
	case strings.HasPrefix(command, "make build"), strings.HasPrefix(command, "make install"):
		return // the tests of the release and of Packer run these
	case needsRoot && !strings.HasPrefix(command, "prebake volume"):
		r.Must("cd /srv; PATH=" + filepath.Dir(prebake) + ":$PATH\n" + command)
		return
	}
	path := []string{filepath.Dir(testnode.CLI(r.t))}
	for _, tool := range []string{"containerd-2.4", "cosign", "xfsprogs"} {
		path = append(path, testnode.ToolDir(r.t, tool))
	}
	cmd := exec.Command("bash", "-e", "-o", "pipefail", "-c", "kubectl() { cat dump; }\n"+command)
	cmd.Dir = r.dir
	cmd.Env = []string{"HOME=" + r.dir, "PATH=" + strings.Join(path, ":") + ":/usr/sbin:/usr/bin:/sbin:/bin"}
	if result := r.Host(cmd); result.Code != 0 {
		r.t.Fatalf("%s: %s", command, result)
	}
}
