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
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

const bundleName = "bundle"

// fetchOnHost fetches a bundle, and installs it on the guest.
func (b *bake) fetchOnHost(ctx context.Context) (outcome, error) {
	s, err := b.spec()
	if err != nil {
		return outcome{}, err
	}
	dir, err := os.MkdirTemp("", "prebake-")
	if err != nil {
		return outcome{}, err
	}
	defer os.RemoveAll(dir)

	b.out.sayf("Fetching the images for %s", strings.Join(s.Platforms, ", "))
	opts := b.FetchOptions(s)
	opts.Reporting = b.out.reporting()
	fetched, err := builder.Fetch(ctx, filepath.Join(dir, "images.tar"), opts)
	if err != nil {
		return outcome{}, err
	}
	bundle, err := os.Open(fetched.File)
	if err != nil {
		return outcome{}, err
	}
	defer bundle.Close()
	// Packer may kill a cancelled plugin before it has tidied up. Windows refuses this, and waits for the deferred call.
	_ = os.RemoveAll(dir)
	return b.install(ctx, bundle, fetched.Size, "", s.Trust)
}

// installUsersBundle installs the file that the bundle setting names.
func (b *bake) installUsersBundle(ctx context.Context) (outcome, error) {
	rules, err := spec.LoadTrust(b.Trust, b.CosignKey)
	if err != nil {
		return outcome{}, err
	}
	bundle, err := os.Open(b.Bundle)
	if err != nil {
		return outcome{}, err
	}
	defer bundle.Close()
	info, err := bundle.Stat()
	if err != nil {
		return outcome{}, err
	}
	wantSum := parseChecksum(b.BundleSHA256)
	if wantSum != "" {
		// The guest would refuse it too, but only after the upload.
		content := b.out.meter("checking the bundle", io.NewSectionReader(bundle, 0, info.Size()), info.Size())
		if err := checkSum(content, wantSum); err != nil {
			return outcome{}, fmt.Errorf("bundle %q: %w", b.Bundle, err)
		}
	}
	return b.install(ctx, bundle, info.Size(), wantSum, rules)
}

// install uploads a bundle and installs it. The guest checks it against wantSum, or else against what was sent.
func (b *bake) install(ctx context.Context, bundle io.Reader, size int64, wantSum string, rules []spec.TrustRule) (outcome, error) {
	return b.withStaging(ctx, size, func(staged staging) (outcome, error) {
		trustFlags, err := putTrust(ctx, staged.files, rules)
		if err != nil {
			return outcome{}, err
		}
		sentSum, err := staged.files.Send(ctx, bundleName, b.out.meter("uploading the images", bundle, size), size)
		if err != nil {
			return outcome{}, err
		}
		command := []string{"install", "--sha256=" + cmp.Or(wantSum, sentSum), staged.files.Path(bundleName)}
		return b.runProgram(ctx, staged, append(command, trustFlags...), b.GuestEnvironment)
	})
}

func checkSum(r io.Reader, want string) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, r); err != nil {
		return err
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); sum != want {
		return fmt.Errorf("its checksum is %s, but bundle_sha256 is %s: it is another file, or damaged", sum, want)
	}
	return nil
}
