//go:build linux

package main

import (
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/packertest"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// The demo checks its own story, and fails if the unbaked node starts a pod or the baked one does not.
func TestMakeDemo(t *testing.T) {
	testnode.RequireRoot(t)
	packertest.Make(t, "demo")
}
