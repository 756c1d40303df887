package trust

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/signer"
	awssigner "github.com/aws/aws-signer-notation-plugin/plugin"
	"github.com/notaryproject/notation-plugin-framework-go/plugin"
)

// awsSignerProfile is the signed attribute that identifies the signer. AWS Signer's certificates name only AWS, not its customer.
const awsSignerProfile = "com.amazonaws.signer.signingProfileVersion"

// plugins gives Notation the AWS Signer plugin, which is compiled in, so that a node needs no copy of it. No other plugin is run.
// A signature names its own plugin, so that program would start before the signature had been verified.
type plugins struct{ revocation *Revocation }

func (p plugins) Get(_ context.Context, name string) (plugin.Plugin, error) {
	if name != awssigner.Name {
		return nil, errors.New("prebake has only AWS Signer's plugin, and runs no other")
	}
	return awssigner.NewAWSSigner(signerAPI(p)), nil
}

func (plugins) List(context.Context) ([]string, error) { return []string{awssigner.Name}, nil }

// signerAPI is the client through which the plugin calls AWS.
type signerAPI struct{ revocation *Revocation }

// GetRevocationStatus calls AWS in the region of the signing profile. The signature's certificate has already been verified at
// this point.
func (s signerAPI) GetRevocationStatus(ctx context.Context, in *signer.GetRevocationStatusInput, opts ...func(*signer.Options)) (*signer.GetRevocationStatusOutput, error) {
	if s.revocation == nil {
		return nil, errors.ErrUnsupported
	}
	profile, err := arn.Parse(aws.ToString(in.ProfileVersionArn))
	if err != nil {
		return nil, fmt.Errorf("its signing profile: %w", err)
	}
	cfg, err := s.revocation.AWS(ctx, profile.Region)
	if err != nil {
		return nil, err
	}
	cfg.HTTPClient = s.revocation.HTTP
	return signer.NewFromConfig(cfg).GetRevocationStatus(ctx, in, opts...)
}

func (signerAPI) SignPayload(context.Context, *signer.SignPayloadInput, ...func(*signer.Options)) (*signer.SignPayloadOutput, error) {
	return nil, errors.ErrUnsupported
}
