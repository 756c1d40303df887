package provisioner

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/console"
)

const (
	bundleName = "bundle"
	sendStep   = "uploading the images"
)

// route is how a bundle gets to the guest. The zero value, a whole bundle that is uploaded as a file, always works.
type route struct {
	// stream sends it to the program's standard input, while it is being made.
	stream bool
	// delta leaves out the layers that the guest's receipt lists.
	delta bool
}

// mayStream reports whether a stream can reach the guest, and has a place there. The guest holds it in a nameless
// file on the disk that it bakes, or in a dry run in /tmp, and these settings say that the bundle belongs elsewhere.
func (b *bake) mayStream(ctx context.Context) bool {
	return b.StagingDir == "" && b.Root == "" && b.Disk == "" && !b.DryRun && b.guest.TakesInput(ctx)
}

// deliver calls send with the best route, and again with a plainer one if it was the route that failed.
func (b *bake) deliver(ctx context.Context, r route, send func(route) (outcome, error)) (outcome, error) {
	for {
		done, err := send(r)
		if err == nil || ctx.Err() != nil {
			return done, err
		}
		next, why := plainerRoute(r, err)
		if next == r {
			return outcome{}, err
		}
		b.out.Sayf("%v\n%s", err, why)
		r = next
	}
}

// plainerRoute returns the route to take after r has failed, and the reason. It returns r if no other would do better.
func plainerRoute(r route, err error) (route, string) {
	failed, onGuest := errors.AsType[*guestError](err)
	if !onGuest {
		if r.stream && errors.Is(err, builder.ErrDamagedBundle) {
			return route{delta: r.delta}, "A stream cannot take back a layer that came wrong: trying again with a file"
		}
		return r, ""
	}
	switch failed.kind {
	case builder.ErrorKind(builder.ErrNotFound), builder.ErrorKind(builder.ErrDamagedBundle):
		return route{stream: r.stream}, "The guest may lack a layer that its receipt lists: trying again with every layer"
	case builder.ErrorKind(builder.ErrDiskFull):
		return route{delta: r.delta}, "The staging folder may have the room that the stream lacked: trying again with a file"
	}
	return r, ""
}

// terms are the conditions on which the guest takes a bundle. Any may be empty.
type terms struct {
	sha256  string
	trust   []spec.TrustRule
	noTrust bool
}

// installCommand returns the command that installs the bundle in file. The plugin has settled the spec already,
// so a prebake.yaml in the login's folder on the guest plays no part.
func (b *bake) installCommand(file string, held terms) invocation {
	args := []string{b.bundleCommand(), file, "--no-spec"}
	if held.sha256 != "" {
		args = append(args, "--sha256="+held.sha256)
	}
	if held.noTrust {
		args = append(args, "--no-trust")
	}
	return invocation{args: args, env: b.GuestEnvironment, trust: held.trust}
}

// installUpload uploads a bundle and installs it. The guest checks every blob, so it refuses an upload that was cut short.
func (b *bake) installUpload(ctx context.Context, bundle io.Reader, length int64, held terms) (outcome, error) {
	return b.withStaging(ctx, length, func(staged staging) (outcome, error) {
		b.out.Sayf("Uploading the images (%s)", bytesize.Format(length))
		if err := staged.files.Send(ctx, bundleName, b.out.Meter(sendStep, bundle, length), length); err != nil {
			return outcome{}, err
		}
		return b.runProgram(ctx, staged, b.installCommand(staged.files.Path(bundleName), held))
	})
}

// installStream installs the bundle that write makes, while it makes it.
func (b *bake) installStream(ctx context.Context, held terms, write func(context.Context, io.Writer) error) (outcome, error) {
	bundle := startStream(ctx, write) // now, so that layers download while the program is uploaded
	defer bundle.close()

	return b.withStaging(ctx, 0, func(staged staging) (outcome, error) {
		if err := bundle.awaitStart(); err != nil {
			return outcome{}, err
		}
		b.out.Sayf("Streaming the images")
		command := b.installCommand("-", held)
		command.input = b.out.Meter(sendStep, bundle, console.UnknownSize)
		done, err := b.runProgram(ctx, staged, command)
		// The guest can only say that the stream was cut. The writer knows why.
		return done, cmp.Or(bundle.failure(), err)
	})
}
