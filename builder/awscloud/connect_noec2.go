//go:build noec2

package awscloud

import (
	"context"
	"errors"
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func connect(context.Context, Options) (builder.Cloud, error) {
	return nil, fmt.Errorf("%w: this prebake was built for a guest, without the SDK for EC2: use the prebake program of a release", errors.ErrUnsupported)
}
