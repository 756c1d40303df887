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
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	"github.com/aws/aws-sdk-go-v2/service/ecrpublic"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

const (
	// publicTimeout is all that ECR Public's optional token may cost.
	publicTimeout = 2 * time.Second
	callTimeout   = 30 * time.Second
	renewBefore   = 5 * time.Minute
)

// Identity says who asks for a token. The zero value is the AWS SDK's default chain.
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
	// failed is kept, so that each image does not sit through the same tries.
	failed error
}

// Password returns the password of the user "AWS". rejected is one that the registry no longer takes, or "".
func (t *Tokens) Password(ctx context.Context, rejected string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failed != nil || t.password != rejected && time.Now().Before(t.expires) {
		return t.password, t.failed
	}
	var err error
	if t.Host.Public {
		quick, cancel := context.WithTimeout(ctx, publicTimeout)
		defer cancel()
		if err = t.renew(quick); err != nil {
			err = errors.New(err.Error()) // no longer temporary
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
		return classify(fmt.Sprintf("getting an ECR token in %s", t.Host.Region), err)
	}
	decoded, err := base64.StdEncoding.DecodeString(aws.ToString(token))
	_, password, ok := strings.Cut(string(decoded), ":")
	if err != nil || !ok || password == "" {
		return &retry.Temporary{Err: fmt.Errorf("ECR in %s answered without a usable token", t.Host.Region)}
	}
	// A skewed clock must not make every request fetch a token. The registry says when one has run out.
	t.password, t.expires = password, time.Now().Add(max(time.Until(aws.ToTime(expires))-renewBefore, time.Minute))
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
	if missing := new(config.SharedConfigProfileNotExistError); errors.As(err, missing) {
		return cfg, fmt.Errorf("there is no AWS profile %q: check aws_profile and AWS_PROFILE against ~/.aws/config", missing.Profile)
	} else if err != nil {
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

func credentialsError(err error) error {
	var api smithy.APIError
	switch {
	case errors.As(err, new(*processcreds.ProviderError)):
		// The SDK's message may quote the program's output, which is the secret itself.
		return &retry.Temporary{Err: errors.New("no AWS credentials: the profile's credential_process failed, or its output is not what the SDK expects"), Tries: 3}
	case errors.As(err, new(*ssocreds.InvalidTokenError)), strings.Contains(err.Error(), "cached SSO token"):
		return errors.New("no AWS credentials: the SSO session has ended: run `aws sso login`")
	case errors.As(err, &api):
		return classify("getting AWS credentials", err)
	}
	return &retry.Temporary{Tries: 5, Err: fmt.Errorf(
		"no AWS credentials (%w): set AWS_PROFILE or AWS_ACCESS_KEY_ID, give the instance a role, or pass a bundle", err)}
}

// classify tells a refusal, which says what to change, from a failure that may pass.
func classify(action string, err error) error {
	var api smithy.APIError
	var response *smithyhttp.ResponseError
	if !errors.As(err, &api) || !errors.As(err, &response) {
		return &retry.Temporary{Err: fmt.Errorf("%s: %w", action, err)}
	}
	// A signature error goes on to quote the request, with its session token.
	message, _, _ := strings.Cut(api.ErrorMessage(), "\n")
	code := api.ErrorCode()
	err = fmt.Errorf("%s: %s: %.500s", action, code, message)
	switch {
	case strings.Contains(code, "Throttl"), strings.Contains(code, "TooManyRequests"):
		throttled := *response.Response.Response
		throttled.StatusCode = 429 // AWS often says it with 400
		return retry.Status(&throttled, err)
	case strings.HasPrefix(code, "AccessDenied") && strings.Contains(action, "ECR"):
		return fmt.Errorf("%w: allow ecr:GetAuthorizationToken for this identity", err)
	case strings.HasPrefix(code, "AccessDenied"):
		return fmt.Errorf("%w: allow sts:AssumeRole for this identity, and check the role's trust policy and aws_external_id", err)
	case response.HTTPStatusCode() < 429:
		err = fmt.Errorf("%w: check that the AWS credentials are current and valid in this region, and that the clock is right", err)
	}
	return retry.Status(response.Response.Response, err)
}
