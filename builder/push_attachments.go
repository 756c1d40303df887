package builder

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
)

// pushAttachments sends what is attached to an image that has been pushed, and returns how many there were.
func pushAttachments(ctx context.Context, pusher *registry.Pusher, t pushTarget, pushed PushedImage, log *slog.Logger) (int, error) {
	for _, attachment := range t.image.Attachments {
		if err := pusher.PushAttachment(ctx, attachment, t.path); err != nil {
			return 0, fmt.Errorf("pushing %s, which is attached to %q, to %q: %w", attachment.Manifest.Digest, pushed.Source, pushed.Repository, err)
		}
	}
	if pushed.Digest != pushed.SourceDigest && len(t.image.Attachments) > 0 {
		log.Warn(fmt.Sprintf("what is attached to %s, such as a signature, does not hold for the new digest of %s: fetch with --platform all to keep it",
			pushed.SourceDigest, pushed.Repository))
	}
	return len(t.image.Attachments), nil
}
