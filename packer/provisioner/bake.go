package provisioner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/guest"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/guestbin"
)

const (
	programName = "prebake"
	receiptFile = "/var/lib/prebake/receipt.json"
)

// bake is one run of the provisioner.
type bake struct {
	Config
	out     *output
	guest   *guest.Guest
	program guestbin.Binary

	stage *guest.Stage
	job   guest.Job
}

// run leaves nothing temporary on the guest, however it ends.
func (b *bake) run(ctx context.Context) (result builder.InstallResult, receipt []byte, err error) {
	b.job = guest.Job{Program: programName, Env: map[string]string{}}
	maps.Copy(b.job.Env, b.GuestEnvironment)
	if b.ReportFile != "" && !b.DryRun {
		b.job.Report = path.Join(b.Root, receiptFile)
	}
	defer func() {
		for _, stage := range []*guest.Stage{b.job.Secrets, b.stage} {
			if stage != nil {
				err = errors.Join(err, stage.Remove(ctx))
			}
		}
	}()

	send := b.sendBundle
	if b.FetchOn == "guest" {
		send = b.sendSpec
	}
	if err := send(ctx); err != nil {
		return result, nil, err
	}
	out, err := b.runJob(ctx)
	if err != nil {
		return result, nil, err
	}
	if err := json.Unmarshal(out.Stdout, &result); err != nil {
		return result, nil, fmt.Errorf("reading the result of prebake on the guest: %w", err)
	}
	if b.job.Report != "" && !json.Valid(out.Report) {
		return result, nil, errors.New("the receipt came back from the guest incomplete: build again")
	}
	return result, out.Report, nil
}

// spec returns what to bake, for the guest's platform.
func (b *bake) spec() (spec.Spec, error) {
	in := b.Input(cmp.Or(b.Platform, "linux/"+b.guest.Arch))
	if len(b.Digests) > 0 { // they are the lock
		in.IgnoreLock = true
		in.RequireLock = false
	}
	s, err := spec.Load(in)
	if err != nil || len(b.Digests) == 0 {
		return s, err
	}
	s.Lock = &spec.Lock{}
	for source, digest := range b.Digests {
		s.Lock.Images = append(s.Lock.Images, spec.Locked{Source: source, Digest: digest})
	}
	if s, err = s.Normalize(); err != nil {
		return s, fmt.Errorf("digests must come from a data source that names the same images: %w", err)
	}
	return s, nil
}

// openStage makes the guest's folders, with room for extra bytes, and uploads the program.
func (b *bake) openStage(ctx context.Context, extra int64) (err error) {
	if b.stage, err = b.guest.Stage(ctx, b.StagingDir, b.program.Size+extra); err != nil {
		return err
	}
	if len(b.job.Env) > 0 || b.FetchOn == "guest" {
		if b.job.Secrets, err = b.guest.SecretStage(ctx); err != nil {
			return err
		}
	}
	b.out.sayf("Uploading %s to the linux/%s guest", size(b.program.Size+extra), b.guest.Arch)
	return b.stage.Put(ctx, programName, b.out.meter("uploading prebake", b.program, b.program.Size), b.program.Size)
}

// runJob shows the program's log as it comes.
func (b *bake) runJob(ctx context.Context) (guest.Output, error) {
	b.job.Args = append(b.job.Args, "--json")
	b.job.Args = append(b.job.Args, guestFlags(b.Config)...)
	b.job.Log = b.out.line
	b.out.sayf("Running prebake %s on the guest", b.job.Args[0])
	out, err := b.stage.Run(ctx, b.job)
	if err != nil {
		return out, fmt.Errorf("prebake on the guest: %w", b.guestFailure(out.Stdout, err))
	}
	return out, nil
}
