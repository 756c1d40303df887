//go:build linux

// Package slow_test has the tiers that take too long for every change: make test-cluster and make test-vm.
package slow_test

import (
	"flag"
	"os"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

var slow = flag.Bool("slow", false, "run the slow tiers")

// requireSlow skips a test that was not asked for. One that was, and cannot run, has failed.
func requireSlow(t *testing.T, target string) {
	t.Helper()
	if !*slow {
		t.Skipf("make %s runs this", target)
	}
	t.Setenv("CI", "true")
	testnode.RequireRoot(t)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	check(t, err)
	return string(data)
}
