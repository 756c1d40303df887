//go:build linux

// Command demo bakes a throwaway node with a real Packer, and starts a pod on it with no registry.
// make demo runs it, with the folder that holds the plugin.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/packertest"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "demo: run make demo")
		os.Exit(2)
	}
	os.Exit(run(func(s *session) { demo(s, os.Args[1]) }))
}

func demo(s *session, plugins string) {
	s.step("Making a node: Debian 12, systemd, containerd 2.4, and a network with nothing but loopback")
	node := testnode.New(s, testnode.Options{Containerd: "2.4"})
	packer := packertest.New(s, node, plugins)
	node.Boot()

	s.step("Starting a pod on the node as it is")
	err := node.RunSandbox()
	if err == nil {
		s.Fatalf("the node started a pod before it was baked, so the demo would show nothing")
	}
	if !strings.Contains(err.Error(), "registry.invalid/pause") {
		s.Fatalf("the pod failed, but not for lack of the pause image: %v", err)
	}
	lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
	fmt.Printf("It fails, because the node cannot get its pause image:\n%s\n", lines[len(lines)-1])

	s.step("Starting a registry on loopback, with a stand-in pause image")
	registry := node.Registry()
	pause := registry.Push("pause:3.10", testnode.PauseImage(s, "demo"))

	s.step("Running packer build on this template")
	template := packer.Template(testnode.SSHUser, "", fmt.Sprintf("pause_image = %q", pause))
	fmt.Println(template)
	build := packer.Command("build", packer.Write("node.pkr.hcl", template))
	build.Stdout, build.Stderr = os.Stdout, os.Stderr
	node.Start(build)
	if err := build.Wait(); err != nil {
		s.Fatalf("packer build: %v", err)
	}

	s.step("Stopping the registry, and booting the node again")
	registry.Stop()
	node.Reboot()

	s.step("Starting a pod with crictl")
	if err := node.RunSandbox(); err != nil {
		s.Fatalf("%v", err)
	}
	fmt.Println(node.Must("crictl images"))
	s.step("The baked node started a pod with no registry in reach.")
}
