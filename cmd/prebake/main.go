// Command prebake embeds container images in a machine image, and keeps them there.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/packerpluginprebake/packer-plugin-prebake/cmd/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// If the SSH connection goes, a log line must not kill us before we have cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	code := cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}
