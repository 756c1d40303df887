//go:build !noec2

package ebs

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/disk"
)

func init() {
	if len(os.Args) == 1 && os.Args[0] == serverName {
		disk.Serve(openOrigin)
		os.Exit(0)
	}
}

func openOrigin(ctx context.Context, encoded []byte) (disk.Origin, error) {
	var request serverRequest
	if err := json.Unmarshal(encoded, &request); err != nil {
		return nil, err
	}
	account, err := Connect(ctx, request.Identity, request.Region, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return account.listBlocks(ctx, request.Snapshot)
}
