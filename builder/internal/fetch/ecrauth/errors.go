package ecrauth

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

func unauthorized(format string, args ...any) error {
	return failure.Unauthorized.Mark(fmt.Errorf(format, args...))
}

func credentialsError(err error) error {
	// The SDK has no error type for a missing SSO token.
	ssoEnded := errors.As(err, new(*ssocreds.InvalidTokenError)) || strings.Contains(err.Error(), "cached SSO token")
	switch {
	case errors.As(err, new(*processcreds.ProviderError)):
		// The SDK's message may quote the program's output, which is the secret itself.
		return &retry.Temporary{Tries: 3, Err: unauthorized(
			"no AWS credentials: the profile's credential_process failed, or its output is not what the SDK expects")}
	case ssoEnded:
		return unauthorized("no AWS credentials: the SSO session has ended: run `aws sso login`")
	case errors.As(err, new(smithy.APIError)):
		return classify(err, "getting AWS credentials", "allow sts:AssumeRole for this identity, and check the role's trust policy and aws_external_id")
	}
	return &retry.Temporary{Tries: 5, Err: unauthorized(
		"no AWS credentials (%w): set AWS_PROFILE or AWS_ACCESS_KEY_ID, give the instance a role, or pass a bundle", err)}
}

// classify adds advice to a refusal, and marks any other failure as temporary. ifDenied is the advice for a denial by IAM.
func classify(err error, action, ifDenied string) error {
	var api smithy.APIError
	var response *smithyhttp.ResponseError
	if !errors.As(err, &api) || !errors.As(err, &response) {
		return &retry.Temporary{Err: fmt.Errorf("%s: %w", action, err)}
	}
	// The message of a signature error quotes the request, including its session token.
	message, _, _ := strings.Cut(api.ErrorMessage(), "\n")
	code := api.ErrorCode()
	resp := response.Response.Response
	err = fmt.Errorf("%s: %s: %.500s", action, code, message)
	// AWS often reports this with the status 400.
	throttled := resp.StatusCode == http.StatusTooManyRequests || strings.Contains(code, "Throttl") || strings.Contains(code, "TooManyRequests")
	switch {
	case throttled:
		return &retry.Temporary{Err: failure.RateLimited.Mark(err), After: retry.After(resp.Header), Tries: retry.ThrottledTries}
	case strings.HasPrefix(code, "AccessDenied"):
		return unauthorized("%w: %s", err, ifDenied)
	case resp.StatusCode < http.StatusTooManyRequests:
		err = unauthorized("%w: check that the AWS credentials are current and valid in this region, and that the clock is right", err)
	}
	return retry.Status(resp, err)
}
