//go:build !noec2

package awscloud

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/ebs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/ecrauth"
)

func connect(ctx context.Context, opts Options) (builder.Cloud, error) {
	keys := opts.Credentials
	identity := ecrauth.Identity{AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.SessionToken, Profile: keys.Profile}
	account, err := ebs.Connect(ctx, identity, opts.Region, cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	return account, nil
}
