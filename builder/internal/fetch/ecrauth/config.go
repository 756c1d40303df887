package ecrauth

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Config returns the SDK's settings for calling another service of AWS as this identity.
func (id Identity) Config(ctx context.Context, region string) (aws.Config, error) {
	tokens := Tokens{Host: image.ECRHost{Region: region}, Identity: id}
	cfg, err := tokens.load(ctx)
	cfg.Retryer = nil // This selects the SDK's default retryer.
	return cfg, err
}
