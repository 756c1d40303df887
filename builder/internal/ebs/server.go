//go:build !noec2

package ebs

import (
	"encoding/json"
	"os"
	"os/exec"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/ecrauth"
)

// serverName is the name under which a program that links this package serves a snapshot, and does nothing else.
// The server must be a process of its own, and a library has no other program that it can be sure to find.
const serverName = "prebake-snapshot-server"

// serverRequest reaches the server through a pipe, so that no other process sees the credentials.
type serverRequest struct {
	Identity         ecrauth.Identity
	Region, Snapshot string
}

// Server implements [cloud.Account].
func (a *Account) Server(id string) (*exec.Cmd, []byte, error) {
	request, err := json.Marshal(serverRequest{Identity: a.identity, Region: a.region, Snapshot: id})
	return &exec.Cmd{Path: "/proc/self/exe", Args: []string{serverName}, Env: os.Environ()}, request, err
}
