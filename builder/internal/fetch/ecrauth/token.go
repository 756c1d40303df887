// Package ecrauth gets the tokens of ECR and ECR Public from AWS.
package ecrauth

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	"github.com/aws/aws-sdk-go-v2/service/ecrpublic"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

const (
	// publicTimeout limits the wait for a token of ECR Public, which is optional.
	publicTimeout = 2 * time.Second
	callTimeout   = 30 * time.Second
	renewBefore   = 5 * time.Minute
)

// Identity is the AWS identity that requests a token. The zero value means the AWS SDK's default chain.
type Identity struct {
	AccessKeyID, SecretAccessKey, SessionToken string
	Profile                                    string
	RoleARN, ExternalID                        string
}

// Tokens gets and renews the token of one registry. Several goroutines may use it.
type Tokens struct {
	Host     image.ECRHost
	Identity Identity
	Retry    retry.Policy
	// httpClient replaces the SDK's, in tests.
	httpClient aws.HTTPClient

	mu       sync.Mutex
	config   *aws.Config
	password string
	expires  time.Time
	// failed is the error of the latest request for a token. It is kept so that each image does not wait through the same retries.
	failed error
}

// Password returns the password of the user "AWS". rejected is a password that the registry has just refused, or "".
func (t *Tokens) Password(ctx context.Context, rejected string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	current := t.password != rejected && time.Now().Before(t.expires)
	if current || t.failed != nil {
		return t.password, t.failed
	}
	var err error
	if t.Host.Public {
		quick, cancel := context.WithTimeout(ctx, publicTimeout)
		defer cancel()
		err = t.renew(quick)
		var temporary *retry.Temporary
		if errors.As(err, &temporary) {
			err = temporary.Err
		}
	} else {
		err = t.Retry.Do(ctx, func() error { return t.renew(ctx) })
	}
	if ctx.Err() == nil {
		t.failed = err
	}
	return t.password, err
}

func (t *Tokens) renew(ctx context.Context) error {
	if t.config == nil {
		cfg, err := t.load(ctx)
		if err != nil {
			return err
		}
		t.config = &cfg
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := t.config.Credentials.Retrieve(ctx); err != nil {
		return credentialsError(err)
	}
	token, expires, err := t.call(ctx)
	if err != nil {
		return classify(err, "getting an ECR token in "+t.Host.Region, "allow ecr:GetAuthorizationToken for this identity")
	}
	decoded, err := base64.StdEncoding.DecodeString(aws.ToString(token))
	_, password, ok := strings.Cut(string(decoded), ":")
	if err != nil || !ok || password == "" {
		return &retry.Temporary{Err: fmt.Errorf("ECR in %s answered without a usable token", t.Host.Region)}
	}
	// A wrong clock must not make every request fetch a new token. The registry reports when a token has expired.
	t.password = password
	t.expires = time.Now().Add(max(time.Until(aws.ToTime(expires))-renewBefore, time.Minute))
	return nil
}

func (t *Tokens) load(ctx context.Context) (aws.Config, error) {
	id := t.Identity
	opts := []func(*config.LoadOptions) error{
		config.WithRegion(t.Host.Region),
		config.WithSharedConfigProfile(id.Profile),
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }),
		config.WithLogger(logging.Nop{}),
	}
	if id.AccessKeyID != "" {
		opts = append(opts, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(id.AccessKeyID, id.SecretAccessKey, id.SessionToken)))
	}
	if t.httpClient != nil {
		opts = append(opts, config.WithHTTPClient(t.httpClient))
	}
	cfg, err := config.LoadDefaultConfig(ctx, opts...)
	var missing config.SharedConfigProfileNotExistError
	if errors.As(err, &missing) {
		return cfg, unauthorized("there is no AWS profile %q: check aws_profile and AWS_PROFILE against ~/.aws/config", missing.Profile)
	}
	if err != nil {
		return cfg, fmt.Errorf("reading the AWS configuration: %w", err)
	}
	if id.RoleARN != "" {
		client := sts.NewFromConfig(cfg, func(o *sts.Options) {
			t.variant(o.BaseEndpoint, &o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
		})
		cfg.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(client, id.RoleARN, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = "prebake"
			if id.ExternalID != "" {
				o.ExternalID = &id.ExternalID
			}
		}))
	}
	return cfg, nil
}

// variant picks the API endpoint that matches the registry's host, unless the user has named an endpoint.
func (t *Tokens) variant(custom *string, fips *aws.FIPSEndpointState, dualStack *aws.DualStackEndpointState) {
	if custom == nil && t.Host.FIPS {
		*fips = aws.FIPSEndpointStateEnabled
	}
	if custom == nil && t.Host.DualStack {
		*dualStack = aws.DualStackEndpointStateEnabled
	}
}

func (t *Tokens) call(ctx context.Context) (token *string, expires *time.Time, err error) {
	if t.Host.Public {
		out, err := ecrpublic.NewFromConfig(*t.config, func(o *ecrpublic.Options) {
			t.variant(o.BaseEndpoint, &o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
		}).GetAuthorizationToken(ctx, nil)
		if err != nil || out.AuthorizationData == nil {
			return nil, nil, err
		}
		return out.AuthorizationData.AuthorizationToken, out.AuthorizationData.ExpiresAt, nil
	}
	out, err := ecr.NewFromConfig(*t.config, func(o *ecr.Options) {
		t.variant(o.BaseEndpoint, &o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	}).GetAuthorizationToken(ctx, nil)
	if err != nil || len(out.AuthorizationData) == 0 {
		return nil, nil, err
	}
	return out.AuthorizationData[0].AuthorizationToken, out.AuthorizationData[0].ExpiresAt, nil
}
