//go:build linux

package bundle_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// seedingScripts returns the manual's two shell blocks that handle seed.tar: the one for outside, and the one for inside.
func seedingScripts(t *testing.T) (outside, inside string) {
	page, err := os.ReadFile(filepath.Join(testnode.Checkout(t), "docs/guides/air-gap.md"))
	check(t, err)
	var scripts []string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if strings.Contains(block[1], "seed.tar") {
			scripts = append(scripts, block[1])
		}
	}
	if len(scripts) != 2 {
		t.Fatalf("want two shell blocks with seed.tar, got %q", scripts)
	}
	return scripts[0], scripts[1]
}

func TestTheManualsRecipeSeedsARegistry(t *testing.T) {
	outside, inside := seedingScripts(t)
	signer := testsign.NewCosign(t, testsign.Bundle)
	mirror := testregistry.NewDistribution(t, testnode.Tool(t, "docker-registry"))
	t.Setenv("PATH", testnode.ToolDir(t, "cosign")+":"+os.Getenv("PATH"))
	t.Setenv("KEY", signer.PublicKey)
	d := newDesk(t)
	// Go sends everything but loopback through this proxy, so cosign cannot reach a public service.
	nowhere := testregistry.New(t)
	t.Setenv("HTTPS_PROXY", "http://"+nowhere.Host)
	t.Setenv("HTTP_PROXY", "http://"+nowhere.Host)

	agent := d.reg.Push("agent:1.4", testregistry.Multi(t, "agent"))
	signer.Sign(t, d.reg.Host+"/agent@"+testregistry.Digest(t, testregistry.Multi(t, "agent")))
	signer.Format = testsign.Tag
	signer.Sign(t, d.reg.Host+"/pause@"+testregistry.Digest(t, testregistry.Multi(t, "pause")))
	spec := fmt.Sprintf("pause: %s/pause:1\nimages: [%s]\ntrust: [{match: '**', cosign_keys: cosign.pub}]\n", d.reg.Host, agent)
	check(t, os.WriteFile(filepath.Join(d.dir, "prebake.yaml"), []byte(spec), 0o644))
	hosts := strings.NewReplacer("registry.example.com", d.reg.Host, "registry.internal.example", mirror.Host)

	d.run(`cp "$KEY" cosign.pub`+"\n"+hosts.Replace(outside)+"prebake fetch -o outside.tar; cp prebake.lock outside.lock", 0)
	d.reg.Stop()
	t.Setenv("PREBAKE_CACHE_DIR", t.TempDir())
	d.run(hosts.Replace(inside), 0, "The signatures were verified", "answered by the mirror "+mirror.Host+"/mirror")
	d.run("prebake lock --check --json", 0, fmt.Sprintf(`"mirror": "%s/mirror"`, mirror.Host))
	d.run("cmp prebake.lock outside.lock; prebake fetch --locked -o inside.tar; cmp inside.tar outside.tar", 0)
}
