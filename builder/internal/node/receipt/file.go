package receipt

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const (
	// Dir is outside containerd's root, so that it survives whatever happens there.
	Dir = "/var/lib/prebake"
	// File is the receipt.
	File = Dir + "/receipt.json"
	// CopyFile is used when File is damaged or gone. Without a receipt, the kept blobs cannot be restored.
	CopyFile = Dir + "/receipt.copy"

	blobsDir = Dir + "/blobs"
)

// ErrNotBaked means that a node has no receipt.
var ErrNotBaked = errors.New("this node has no " + File + ", so prebake has baked nothing here")

// stored is one of the two files that hold the receipt.
type stored struct {
	text    []byte
	receipt *Receipt
	err     error
}

func parseStored(name string, text []byte, err error) stored {
	if err != nil {
		return stored{err: err}
	}
	r, err := Parse(name, text)
	return stored{text: text, receipt: r, err: err}
}

// readBoth returns the file that is in force, and the name of the other file if that is known to be wrong.
//
// Two files that both parse may still differ. The kept blobs then decide, because a bake keeps exactly the blobs of
// its receipt. If they fit both files equally well, [File] is used and neither file is called wrong.
func readBoth(root rootfs.Root) (inForce stored, wrong string) {
	text, err := root.ReadFile(File)
	main := parseStored(File, text, err)
	copyText, err := root.ReadFile(CopyFile)
	if errors.Is(main.err, bundle.ErrNewerFormat) || main.err == nil && bytes.Equal(text, copyText) {
		return main, ""
	}
	second := parseStored(CopyFile, copyText, err)
	switch {
	case second.err != nil:
		return main, CopyFile
	case main.err != nil:
		return second, File
	}
	kept := keptBlobs(root, blobsDir)
	switch slices.Compare(misfit(main.receipt, kept), misfit(second.receipt, kept)) {
	case -1:
		return main, CopyFile
	case 1:
		return second, File
	}
	return main, ""
}

// misfit returns how many blobs a receipt needs that are not kept, and how many are kept that it does not need.
func misfit(r *Receipt, kept map[digest.Digest]bool) []int {
	needed := state.BlobsOf(r.Guarded())
	found := 0
	for blob := range needed {
		if kept[blob] {
			found++
		}
	}
	return []int{len(needed) - found, len(kept) - found}
}

func keptBlobs(root rootfs.Root, dir string) map[digest.Digest]bool {
	blobs := map[digest.Digest]bool{}
	for _, algorithm := range root.List(dir) {
		for _, name := range root.List(dir + "/" + algorithm) {
			blobs[digest.NewDigestFromEncoded(digest.Algorithm(algorithm), name)] = true
		}
	}
	return blobs
}

// Load returns the node's receipt, or nil if the node was never baked.
func Load(root rootfs.Root) (*Receipt, error) {
	inForce, _ := readBoth(root)
	if errors.Is(inForce.err, fs.ErrNotExist) {
		return nil, nil
	}
	return inForce.receipt, inForce.err
}

// Require is like [Load], but returns [ErrNotBaked] if there is no receipt.
func Require(root rootfs.Root) (*Receipt, error) {
	r, err := Load(root)
	if r == nil && err == nil {
		return nil, ErrNotBaked
	}
	return r, err
}

// Text returns the text of the receipt that is in force, or nil. isWhole means that both files hold that text.
func Text(root rootfs.Root) (text []byte, isWhole bool) {
	main, _ := root.ReadFile(File)
	second, _ := root.ReadFile(CopyFile)
	if bytes.Equal(main, second) {
		return main, true
	}
	inForce, _ := readBoth(root)
	return inForce.text, false
}

// Check says what is wrong with [File] itself, even if its copy can be used instead.
func Check(root rootfs.Root) error {
	text, err := root.ReadFile(File)
	err = parseStored(File, text, err).err
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing", File)
	}
	if cause := errors.Unwrap(err); cause != nil {
		return fmt.Errorf("%s cannot be read (%w)", File, cause)
	}
	if _, wrong := readBoth(root); wrong == File {
		return fmt.Errorf("%s does not list the blobs that are kept", File)
	}
	return err
}

// Write gives the copy and then the receipt a text from [Receipt.Encode]. A nil text removes both.
func Write(root rootfs.Root, text []byte) (err error) {
	for _, name := range []string{CopyFile, File} {
		if text == nil {
			_, err = root.Remove(name)
		} else {
			_, err = root.WriteFile(name, text, 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Mend rewrites whichever of the two files is known to be wrong, and reports whether that was [File].
func Mend(root rootfs.Root) (bool, error) {
	inForce, wrong := readBoth(root)
	if inForce.err != nil || wrong == "" {
		return false, inForce.err
	}
	_, err := root.WriteFile(wrong, inForce.text, 0o644)
	return wrong == File && err == nil, err
}
