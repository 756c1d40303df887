//go:build linux

package containerd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// CRIImage is what CRI knows of an image. ID is empty if it knows nothing.
type CRIImage struct {
	ID     digest.Digest
	Pinned bool
}

// AwaitCRI waits until CRI answers. It lags behind the socket while it loads the node's containers.
func (c *Client) AwaitCRI(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		_, err := c.runtime.Version(ctx, &cri.VersionRequest{})
		switch {
		case err == nil:
			return nil
		case status.Code(err) == codes.Unimplemented:
			return fmt.Errorf("containerd does not serve CRI%s", c.pluginErrors(ctx, ".cri"))
		}
		starting := strings.Contains(err.Error(), "not initialized") // CRI gives this no code of its own
		if !starting || Sleep(ctx, 10*time.Millisecond) != nil {
			return fmt.Errorf("waiting for containerd's CRI: %w", c.explain(err))
		}
	}
}

// AwaitImage asks CRI for an image until ok accepts the answer or patience runs out, and returns the
// last answer. CRI learns of a change through an event, a little after it is made.
func (c *Client) AwaitImage(ctx context.Context, name string, patience time.Duration, ok func(CRIImage) bool) (CRIImage, error) {
	if err := c.AwaitCRI(ctx); err != nil {
		return CRIImage{}, err
	}
	for deadline := time.Now().Add(patience); ; {
		resp, err := c.images.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
		if err != nil {
			return CRIImage{}, fmt.Errorf("asking CRI for %q: %w", name, err)
		}
		image := CRIImage{digest.Digest(resp.GetImage().GetId()), resp.GetImage().GetPinned()}
		if ok(image) || time.Now().After(deadline) {
			return image, nil
		}
		if err := Sleep(ctx, 5*time.Millisecond); err != nil {
			return image, err
		}
	}
}

// criNames returns each name that CRI knows, with its image's ID.
func (c *Client) criNames(ctx context.Context) (map[string]digest.Digest, error) {
	list, err := c.images.ListImages(ctx, &cri.ListImagesRequest{})
	if err != nil {
		return nil, fmt.Errorf("asking CRI for its images: %w", err)
	}
	names := map[string]digest.Digest{}
	for _, image := range list.Images {
		for _, name := range slices.Concat(image.RepoTags, image.RepoDigests) {
			names[name] = digest.Digest(image.Id)
		}
	}
	return names, nil
}

// Sleep waits for d, or returns why ctx ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
