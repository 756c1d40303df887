package builder

import (
	"context"
	"errors"
	"io"
	"os"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
)

var errNoMachine = errors.New("prebake-ami starts no machine, so no provisioner can run on one: take it out of this build, or use the builder amazon-ebs")

// runProvisioners fails if the build has a provisioner that needs a machine. Packer tells a builder nothing about
// the provisioners, and would skip them in silence if the builder did not run them.
func runProvisioners(ctx context.Context, ui packersdk.Ui, hook packersdk.Hook) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := hook.Run(ctx, packersdk.HookProvision, ui, noMachine{stop}, map[string]string{})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// noMachine is a communicator that refuses everything. It also stops the provisioner, which would try again for minutes.
type noMachine struct{ stop context.CancelCauseFunc }

func (m noMachine) refuse() error {
	m.stop(errNoMachine)
	return errNoMachine
}

func (m noMachine) Start(context.Context, *packersdk.RemoteCmd) error { return m.refuse() }
func (m noMachine) Upload(string, io.Reader, *os.FileInfo) error      { return m.refuse() }
func (m noMachine) UploadDir(string, string, []string) error          { return m.refuse() }
func (m noMachine) Download(string, io.Writer) error                  { return m.refuse() }
func (m noMachine) DownloadDir(string, string, []string) error        { return m.refuse() }
