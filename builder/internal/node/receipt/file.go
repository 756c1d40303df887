package receipt

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const (
	// Dir is outside containerd's root, so that it survives whatever happens there.
	Dir = "/var/lib/prebake"
	// File is the receipt.
	File = Dir + "/receipt.json"
	// CopyFile serves when File is damaged or gone. Without a receipt, nobody knows what the kept blobs are.
	CopyFile = Dir + "/receipt.copy"

	blobsDir = Dir + "/blobs"
)

// ErrNotBaked means that a node has no receipt.
var ErrNotBaked = errors.New("this node has no " + File + ", so prebake has baked nothing here")

// Load returns the node's receipt, or nil if it was never baked.
func Load(root rootfs.Root) (*Receipt, error) {
	r, err := read(root, File)
	if err == nil || errors.Is(err, bundle.ErrNewerFormat) {
		return r, err
	}
	// The uninstall of a release that knows no copy leaves it behind, but not the blobs.
	if spare, copyErr := read(root, CopyFile); copyErr == nil && root.Exists(blobsDir) {
		return spare, nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return nil, err
}

// Require is like [Load], but returns [ErrNotBaked] for no receipt.
func Require(root rootfs.Root) (*Receipt, error) {
	r, err := Load(root)
	if r == nil && err == nil {
		return nil, ErrNotBaked
	}
	return r, err
}

// Check says what is wrong with [File] itself, though the copy may serve.
func Check(root rootfs.Root) error {
	_, err := read(root, File)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing", File)
	}
	if cause := errors.Unwrap(err); cause != nil {
		return fmt.Errorf("%s cannot be read (%w)", File, cause)
	}
	return err
}

func read(root rootfs.Root, name string) (*Receipt, error) {
	data, err := root.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return Parse(name, data)
}

// Save writes the copy and then the receipt, and reports whether that changed the receipt.
func (r *Receipt) Save(root rootfs.Root) (bool, error) {
	data, err := r.Encode()
	if err != nil {
		return false, err
	}
	if _, err := root.WriteFile(CopyFile, data, 0o644); err != nil {
		return false, err
	}
	return root.WriteFile(File, data, 0o644)
}

// Mend makes the receipt and its copy the same again, byte for byte, and reports whether it had to write the receipt.
func Mend(root rootfs.Root) (bool, error) {
	if _, err := Require(root); err != nil {
		return false, err
	}
	sound, other := File, CopyFile
	if Check(root) != nil {
		sound, other = CopyFile, File
	}
	data, err := root.ReadFile(sound)
	if err != nil {
		return false, err
	}
	_, err = root.WriteFile(other, data, 0o644)
	return other == File && err == nil, err
}

// Remove deletes the copy and then the receipt.
func Remove(root rootfs.Root) error {
	if _, err := root.Remove(CopyFile); err != nil {
		return err
	}
	_, err := root.Remove(File)
	return err
}
