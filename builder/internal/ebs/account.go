//go:build !noec2

// Package ebs is the only user of the APIs of EBS and EC2. It implements [cloud.Account].
//
// The SDK for EC2 is large and slow to compile. The build tag noec2 leaves this package out.
package ebs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/ebs"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/ecrauth"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

const gib = 1 << 30

// Account implements [cloud.Account].
type Account struct {
	identity ecrauth.Identity
	region   string
	log      *slog.Logger
	timing   timing
	ebs      *ebs.Client
	ec2      *ec2.Client
	ssm      *ssm.Client
}

// Connect finds the region and the credentials. An empty region is the one that the SDK's settings name.
func Connect(ctx context.Context, identity ecrauth.Identity, region string, log *slog.Logger) (*Account, error) {
	config, err := identity.Config(ctx, region)
	if err != nil {
		return nil, err
	}
	if config.Region == "" {
		return nil, errors.New("no AWS region is set: pass --region, or set AWS_REGION")
	}
	// [Account.call] is the only layer of retries. With two, a stalled upload hangs for hours:
	// https://github.com/awslabs/coldsnap/issues/437
	config.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	client, configured := config.HTTPClient.(*awshttp.BuildableClient)
	if !configured {
		client = awshttp.NewBuildableClient()
	}
	config.HTTPClient = client.WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = uploadWorkers })

	attempt, cancel := context.WithTimeout(ctx, defaultTiming.attempt)
	defer cancel()
	if _, err := config.Credentials.Retrieve(attempt); err != nil {
		// The SDK's message may quote the output of a credential_process, which is the secret itself.
		return nil, failure.Unauthorized.Mark(errors.New(
			"no AWS credentials: set AWS_PROFILE or AWS_ACCESS_KEY_ID, and keep them under sudo with --preserve-env; aws sts get-caller-identity shows what is wrong with them"))
	}
	return &Account{
		identity: identity, region: config.Region, log: log, timing: defaultTiming,
		ebs: ebs.NewFromConfig(config), ec2: ec2.NewFromConfig(config), ssm: ssm.NewFromConfig(config),
	}, nil
}

// Region implements [cloud.Account].
func (a *Account) Region() string { return a.region }

// Tag implements [cloud.Account].
func (a *Account) Tag(ctx context.Context, tags map[string]string, ids ...string) error {
	return a.call(ctx, request{action: fmt.Sprintf("tagging %s", ids), permission: "ec2:CreateTags"}, func(ctx context.Context) error {
		_, err := a.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: ec2Tags(tags)})
		return err
	})
}

func ec2Tags(tags map[string]string) []ec2types.Tag {
	var list []ec2types.Tag
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, ec2types.Tag{Key: &key, Value: aws.String(tags[key])})
	}
	return list
}

func filter(name, value string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: []string{value}}
}

// optional returns nil for the empty string, which AWS would refuse as a value.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
