package provisioner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

const bundleName = "bundle"

// sendBundle uploads the user's bundle, or one that it fetches.
func (b *bake) sendBundle(ctx context.Context) error {
	if b.Bundle != "" {
		return b.uploadBundle(ctx, b.Bundle, false)
	}
	s, err := b.spec()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "prebake-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	b.out.sayf("Fetching the images for %s", strings.Join(s.Platforms, ", "))
	opts := b.FetchOptions(s)
	opts.Reporting = b.out.reporting()
	file := filepath.Join(dir, "images.tar")
	if _, err := builder.Fetch(ctx, file, opts); err != nil {
		return err
	}
	return b.uploadBundle(ctx, file, true)
}

func (b *bake) uploadBundle(ctx context.Context, name string, temporary bool) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	if temporary {
		// Packer may kill a cancelled plugin before it has tidied up. Windows refuses this, and waits for the caller.
		_ = os.Remove(name)
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	pin := ""
	if m := checksumForm.FindStringSubmatch(b.BundleSHA256); m != nil {
		pin = strings.ToLower(m[1])
		// The guest would refuse it too, but only after the upload.
		if err := checkPin(b.out.meter("checking the bundle", io.NewSectionReader(f, 0, info.Size()), info.Size()), pin); err != nil {
			return fmt.Errorf("bundle %q: %w", name, err)
		}
	}

	if err := b.openStage(ctx, info.Size()); err != nil {
		return err
	}
	sum, err := b.stage.Send(ctx, bundleName, b.out.meter("uploading the images", f, info.Size()), info.Size())
	b.job.Args = []string{"install", "--sha256=" + cmp.Or(pin, sum), b.stage.Path(bundleName)}
	return err
}

func checkPin(r io.Reader, pin string) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, r); err != nil {
		return err
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); sum != pin {
		return fmt.Errorf("its checksum is %s, but bundle_sha256 is %s: it is another file, or damaged", sum, pin)
	}
	return nil
}
