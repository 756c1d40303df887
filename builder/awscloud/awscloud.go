// Package awscloud connects [builder.AMI], and [builder.Volume] for a snapshot, to an AWS account.
//
// It is a package of its own because it links the SDK for EC2, which is large. With the build tag noec2 it
// links none of that, and [Connect] fails.
//
// To read a snapshot, a build starts the running program once more under the name prebake-snapshot-server.
// That process serves the snapshot while this package is initialised, and never reaches the program's main function.
package awscloud

import (
	"context"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

// Options are the options of [Connect].
type Options struct {
	builder.Reporting
	// Region defaults to the one that AWS_REGION or the profile names.
	Region string
	// Credentials default to the AWS SDK's default chain.
	Credentials builder.AWSCredentials
}

// Connect finds the region and the credentials. It creates nothing.
func Connect(ctx context.Context, opts Options) (builder.Cloud, error) {
	if err := opts.Credentials.Validate(); err != nil {
		return nil, err
	}
	return connect(ctx, opts)
}
