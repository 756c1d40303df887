// Package provisioner is the prebake provisioner. It gets a bundle and the prebake program to the guest,
// and runs the program there.
package provisioner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/hcl/v2/hcldec"
	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
	"github.com/hashicorp/packer-plugin-sdk/template/interpolate"

	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/guest"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/guestbin"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/settings"
)

// Provisioner implements [packersdk.Provisioner].
type Provisioner struct {
	config Config
	legacy bool
}

// ConfigSpec describes the settings to HCL.
func (p *Provisioner) ConfigSpec() hcldec.ObjectSpec { return p.config.FlatMapstructure().HCL2Spec() }

// Prepare reads the settings and returns every mistake in them. It uses no network.
// In HCL it runs twice: first with some values unknown, and again just before Provision.
func (p *Provisioner) Prepare(raws ...any) (err error) {
	p.config = Config{}
	p.legacy, err = settings.Decode(&p.config, raws)
	return errors.Join(err, p.config.validate())
}

// Provision bakes the guest.
func (p *Provisioner) Provision(ctx context.Context, ui packersdk.Ui, comm packersdk.Communicator, build map[string]any) (err error) {
	b := &bake{Config: p.config, out: &output{ui: ui}}
	if p.legacy { // {{build `ID`}} has a value only now
		if b.ReportFile, err = interpolate.Render(b.ReportFile, &interpolate.Context{Data: build}); err != nil {
			return fmt.Errorf("report_file: %w", err)
		}
	}
	if b.guest, err = guest.Connect(ctx, comm, guest.Become{Command: b.BecomeCommand, Password: b.BecomePassword}); err != nil {
		return err
	}
	if b.program, err = guestbin.Open(b.GuestBinary, b.guest.Arch); err != nil {
		return err
	}
	defer b.program.Close()

	result, receipt, err := b.run(ctx)
	if err != nil {
		return err
	}
	if b.ReportFile != "" && !b.DryRun {
		if err := saveReport(b.ReportFile, receipt); err != nil {
			return fmt.Errorf("saving report_file: %w", err)
		}
		b.out.sayf("Saved the receipt as %s", b.ReportFile)
	}
	b.out.summary(result)
	return nil
}

// saveReport replaces the file in one step, so that builds that share it cannot mix their receipts.
func saveReport(name string, receipt []byte) error {
	dir := filepath.Dir(name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, ".prebake-report-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(receipt)
	if err := errors.Join(err, f.Chmod(0o644), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), name)
}
