//go:build !linux

package builder

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

var errNotLinux = failure.UnsupportedNode.Mark(fmt.Errorf("%w: nodes run Linux: fetch a bundle here, and install it there", errors.ErrUnsupported))

// Install works only on Linux.
func Install(context.Context, string, InstallOptions) (InstallResult, error) {
	return InstallResult{}, errNotLinux
}

// InstallFrom works only on Linux.
func InstallFrom(context.Context, io.Reader, InstallOptions) (InstallResult, error) {
	return InstallResult{}, errNotLinux
}

// List works only on Linux.
func List(context.Context, ListOptions) (ListResult, error) { return ListResult{}, errNotLinux }

// Bake works only on Linux.
func Bake(context.Context, FetchOptions, InstallOptions) (InstallResult, error) {
	return InstallResult{}, errNotLinux
}

// Verify works only on Linux.
func Verify(context.Context, VerifyOptions) (VerifyResult, error) { return VerifyResult{}, errNotLinux }

// Diagnose works only on Linux.
func Diagnose(context.Context, DiagnoseOptions) (Diagnosis, error) { return Diagnosis{}, errNotLinux }

// Repair works only on Linux.
func Repair(context.Context, RepairOptions) (RepairResult, error) { return RepairResult{}, errNotLinux }

// Watch works only on Linux.
func Watch(context.Context, WatchOptions) error { return errNotLinux }

// Forget works only on Linux.
func Forget(context.Context, []string, ForgetOptions) (ForgetResult, error) {
	return ForgetResult{}, errNotLinux
}

// Uninstall works only on Linux.
func Uninstall(context.Context, UninstallOptions) (UninstallResult, error) {
	return UninstallResult{}, errNotLinux
}

func listStore(context.Context, rootfs.Root, *receipt.Receipt) (*state.Observed, error) {
	return nil, errNotLinux
}
