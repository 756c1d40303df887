//go:build !noec2

package ebs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	ebstypes "github.com/aws/aws-sdk-go-v2/service/ebs/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/cenkalti/backoff/v5"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// timing is how long the calls wait.
type timing struct {
	// attempt bounds the first attempt of a call. Each attempt that times out adds as much again, for a slow link.
	attempt time.Duration
	// pause is the first pause between two attempts, or between two looks at something pending.
	pause time.Duration
	// patience is how long throttling, and a new resource that is not yet visible, are waited out.
	// EBS's team advises two minutes for the latter: https://github.com/awslabs/coldsnap/issues/56
	patience time.Duration
	// pending is how long a snapshot or an AMI may stay pending.
	pending time.Duration
}

var defaultTiming = timing{attempt: 20 * time.Second, pause: 100 * time.Millisecond, patience: 5 * time.Minute, pending: 4 * time.Hour}

// maxFailures is how often a call may time out or meet a server's error.
const maxFailures = 7

// request describes a call to [Account.call].
type request struct {
	// action and permission are for the error.
	action, permission string
	// mustExist means that the subject is known to exist, so an answer that it does not is only late news.
	mustExist bool
	// creates lets an attempt run to its end after an interruption, so that what it has created can be deleted.
	creates bool
}

// call makes attempts, each with a time-out, until one succeeds or no later one could.
func (a *Account) call(ctx context.Context, r request, attempt func(context.Context) error) error {
	limit, failures := a.timing.attempt, 0
	try := func() (struct{}, error) {
		parent := ctx
		if r.creates && ctx.Err() == nil {
			parent = context.WithoutCancel(ctx)
		}
		limited, cancel := context.WithTimeout(parent, limit)
		defer cancel()
		err := attempt(limited)
		if err == nil || isThrottling(err) || r.mustExist && isNotYetVisible(err) {
			return struct{}{}, err
		}
		if limited.Err() != nil {
			err = fmt.Errorf("no answer in %s", limit)
			limit += a.timing.attempt
		}
		if failures++; failures == maxFailures || !mayPass(err) {
			return struct{}{}, backoff.Permanent(err)
		}
		return struct{}{}, err
	}
	_, err := backoff.Retry(ctx, try, backoff.WithBackOff(a.pauses()), backoff.WithMaxElapsedTime(a.timing.patience))
	if err != nil {
		return r.explain(err)
	}
	return nil
}

func (a *Account) pauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: a.timing.pause, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 30 * a.timing.pause}
}

// await calls look until it reports that a snapshot or an AMI is no longer pending.
func (a *Account) await(ctx context.Context, subject string, look func() (done bool, err error)) error {
	began, pauses := time.Now(), a.pauses()
	for logged := began; ; {
		if done, err := look(); done || err != nil {
			return err
		}
		if time.Since(began) > a.timing.pending {
			return fmt.Errorf("%s is still pending after %s", subject, a.timing.pending)
		}
		if time.Since(logged) > 30*time.Second {
			logged = time.Now()
			a.log.Info(fmt.Sprintf("%s is still pending after %s", subject, time.Since(began).Round(time.Second)))
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", subject, context.Cause(ctx))
		case <-time.After(pauses.NextBackOff()):
		}
	}
}

func errorCode(err error) string {
	var refusal smithy.APIError
	if errors.As(err, &refusal) {
		return refusal.ErrorCode()
	}
	return ""
}

func isThrottling(err error) bool {
	_, known := retry.DefaultThrottleErrorCodes[errorCode(err)]
	return known || errorCode(err) == "ConcurrentLimitExceededException"
}

func isNotFound(err error) bool {
	return strings.Contains(errorCode(err), "NotFound")
}

// isNotYetVisible also covers a snapshot that EC2 calls complete, and that EBS cannot read yet.
func isNotYetVisible(err error) bool {
	var invalid *ebstypes.ValidationException
	return isNotFound(err) || errors.As(err, &invalid) && invalid.Reason == ebstypes.ValidationExceptionReasonInvalidSnapshotId
}

// mayPass follows https://docs.aws.amazon.com/ebs/latest/userguide/error-retries.html
func mayPass(err error) bool {
	var response *smithyhttp.ResponseError
	var invalid *ebstypes.ValidationException
	switch {
	case errorCode(err) == "": // no answer, or half of one
		return true
	case errors.As(err, &invalid):
		return strings.Contains(strings.ToLower(aws.ToString(invalid.Message)), "read block data")
	}
	return errors.As(err, &response) && response.HTTPStatusCode() >= http.StatusInternalServerError
}

func (r request) explain(err error) error {
	var refusal smithy.APIError
	if !errors.As(err, &refusal) {
		return fmt.Errorf("%s: %w", r.action, err)
	}
	// An error about a signature goes on to quote the request, with its session token.
	message, _, _ := strings.Cut(refusal.ErrorMessage(), "\n")
	code := refusal.ErrorCode()
	explained := fmt.Errorf("%s: %s: %.500s", r.action, code, message)
	switch {
	case isThrottling(err):
		return failure.RateLimited.Mark(explained)
	case isNotFound(err):
		return failure.NotFound.Mark(fmt.Errorf("%w: check the name and the region", explained))
	case strings.HasPrefix(code, "AccessDenied") || code == "UnauthorizedOperation":
		return failure.Unauthorized.Mark(fmt.Errorf("%w: allow %s for this identity", explained, r.permission))
	}
	return explained
}
