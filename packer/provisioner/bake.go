package provisioner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/console"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/guest"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/guestbin"
)

const (
	programName = "prebake"
	receiptFile = "/var/lib/prebake/receipt.json"
	// guardProgram is where a bake leaves the program, unless guard_path names another place.
	guardProgram = "/usr/local/bin/prebake"
)

// bake is one run of the provisioner.
type bake struct {
	Config
	out     *console.Output
	guest   *guest.Guest
	program guestbin.Binary
}

// outcome is what a bake brings back from the guest.
type outcome struct {
	result builder.InstallResult
	// volume takes the place of result if a device was filled.
	volume builder.VolumeResult
	// receipt is empty unless the settings ask for a report.
	receipt []byte
}

// run leaves nothing temporary on the guest, however it ends.
func (b *bake) run(ctx context.Context) (outcome, error) {
	if b.FetchOn == fetchOnGuest {
		return b.fetchOnGuest(ctx)
	}
	if b.Bundle != "" {
		return b.installUsersBundle(ctx)
	}
	return b.fetchOnHost(ctx)
}

// spec returns what to bake, for the guest's platform.
func (b *bake) spec(ctx context.Context) (spec.Spec, error) {
	return b.supply().Load(ctx, b.out.Reporting().Logger, cmp.Or(b.Platform, "linux/"+b.guest.Arch))
}

// staging is the guest's temporary folders.
type staging struct {
	files *guest.Stage
	// secrets is in memory. It is nil if the bake has nothing to keep there.
	secrets *guest.Stage
}

// withStaging makes the guest's folders, with room for extra bytes, puts the program there, and calls work.
// Then it removes the folders.
func (b *bake) withStaging(ctx context.Context, extra int64, work func(staging) (outcome, error)) (done outcome, err error) {
	files, err := b.guest.Stage(ctx, b.StagingDir, b.program.Size+extra)
	if err != nil {
		return outcome{}, err
	}
	defer func() { err = errors.Join(err, files.Remove(ctx)) }()

	var secrets *guest.Stage
	if len(b.GuestEnvironment) > 0 || b.FetchOn == fetchOnGuest {
		secrets, err = b.guest.SecretStage(ctx)
		if err != nil {
			return outcome{}, err
		}
		defer func() { err = errors.Join(err, secrets.Remove(ctx)) }()
	}

	if err := b.putProgram(ctx, files); err != nil {
		return outcome{}, err
	}
	return work(staging{files: files, secrets: secrets})
}

// putProgram uploads the program, unless an earlier bake has left the very same on the guest.
func (b *bake) putProgram(ctx context.Context, files *guest.Stage) error {
	if b.copyGuestsProgram(ctx, files) {
		b.out.Sayf("The linux/%s guest has this prebake already", b.guest.Arch)
		return nil
	}
	program, err := b.program.Open()
	if err != nil {
		return err
	}
	defer program.Close()
	b.out.Sayf("Uploading prebake (%s) to the linux/%s guest", bytesize.Format(b.program.Size), b.guest.Arch)
	return files.Put(ctx, programName, b.out.Meter("uploading prebake", program, b.program.Size), b.program.Size)
}

// copyGuestsProgram reports whether the folder now has the program. Whatever fails here, an upload is the remedy.
func (b *bake) copyGuestsProgram(ctx context.Context, files *guest.Stage) bool {
	guestsSum, err := files.Copy(ctx, programName, path.Join(b.Root, cmp.Or(b.GuardPath, guardProgram)))
	if err != nil {
		return false
	}
	program, err := b.program.Open()
	if err != nil {
		return false
	}
	defer program.Close()
	sum, err := checksum(program)
	return err == nil && sum == guestsSum
}

// invocation is a command of prebake, without the node's settings.
type invocation struct {
	args  []string
	env   map[string]string
	trust []spec.TrustRule
	input io.Reader
}

// runProgram runs a command of prebake on the guest, with the node's settings, and shows its log as it comes.
func (b *bake) runProgram(ctx context.Context, staged staging, command invocation) (outcome, error) {
	trustFlags, err := putTrust(ctx, staged.files, command.trust)
	if err != nil {
		return outcome{}, err
	}
	job := guest.Job{
		Program: programName,
		Args:    slices.Concat(command.args, trustFlags, []string{"--json"}, b.commandFlags()),
		Env:     command.env,
		Input:   command.input,
		Secrets: staged.secrets,
		Log:     b.out.Line,
	}
	if b.wantsReport() {
		job.Report = path.Join(b.Root, receiptFile)
	}
	b.out.Sayf("Running prebake %s on the guest", command.args[0])
	out, err := staged.files.Run(ctx, job)
	if err != nil && ctx.Err() != nil {
		return outcome{}, err
	}
	if err != nil {
		return outcome{}, fmt.Errorf("prebake on the guest: %w", b.guestFailure(out.Stdout, err))
	}

	done := outcome{receipt: out.Report}
	if b.fillsVolume() {
		err = json.Unmarshal(out.Stdout, &done.volume)
	} else {
		err = json.Unmarshal(out.Stdout, &done.result)
	}
	if err != nil {
		return outcome{}, fmt.Errorf("reading the result of prebake on the guest: %w", err)
	}
	if b.wantsReport() && !json.Valid(out.Report) {
		return outcome{}, errors.New("the receipt came back from the guest incomplete: build again")
	}
	return done, nil
}
