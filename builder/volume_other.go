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

// BakeVolume works only on Linux.
func BakeVolume(context.Context, FetchOptions, VolumeOptions) (VolumeResult, error) {
	return VolumeResult{}, errVolumeNeedsLinux
}

// AMI works only on Linux.
func AMI(context.Context, string, AMIOptions) (AMIResult, error) {
	return AMIResult{}, errVolumeNeedsLinux
}

// AMIFrom works only on Linux.
func AMIFrom(context.Context, io.Reader, AMIOptions) (AMIResult, error) {
	return AMIResult{}, errVolumeNeedsLinux
}

// BakeAMI works only on Linux.
func BakeAMI(context.Context, FetchOptions, AMIOptions) (AMIResult, error) {
	return AMIResult{}, errVolumeNeedsLinux
}

func readVolume(*os.File, VolumeLayout) (*receipt.Receipt, error) {
	return nil, errVolumeNeedsLinux
}
