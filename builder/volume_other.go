//go:build !linux

package builder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

var errVolumeNeedsLinux = fmt.Errorf("%w: only Linux can mount a volume", errors.ErrUnsupported)

// Volume works only on Linux.
func Volume(context.Context, string, VolumeOptions) (VolumeResult, error) {
	return VolumeResult{}, errVolumeNeedsLinux
}

// VolumeFrom works only on Linux.
func VolumeFrom(context.Context, io.Reader, VolumeOptions) (VolumeResult, error) {
	return VolumeResult{}, errVolumeNeedsLinux
}

func readVolume(*os.File, VolumeLayout) (*receipt.Receipt, error) {
	return nil, errVolumeNeedsLinux
}
