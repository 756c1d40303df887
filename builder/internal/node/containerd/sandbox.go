//go:build linux

package containerd

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// settleTime is how long a sandbox's process must live. CRI reports one as ready for a moment
// even when /pause is an empty file.
const settleTime = 300 * time.Millisecond

const probeLabel = "prebake.probe"

// TrySandbox starts a sandbox on the host's network, sees that its process stays alive, and removes it.
func (c *Client) TrySandbox(ctx context.Context, systemdCgroup bool) (err error) {
	// Every two seconds a running kubelet stops the pods that it does not know. A damaged program dies every time.
	for range 4 {
		if err = c.trySandbox(ctx, systemdCgroup); !errors.Is(err, errDied) {
			break
		}
	}
	return err
}

var errDied = errors.New("the sandbox started, but its process exited at once: the image's program is damaged, for another architecture, or not a pause program")

func (c *Client) trySandbox(ctx context.Context, systemdCgroup bool) (err error) {
	config := &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: "prebake-verify", Namespace: "prebake", Uid: rand.Text()},
		Labels:   map[string]string{probeLabel: "true", ownerLabel: ownIdentity()},
		// Without this CRI copies /etc/resolv.conf, which the EKS build has deleted by now.
		DnsConfig: &cri.DNSConfig{Servers: []string{"127.0.0.1"}},
		Linux: &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{
			NamespaceOptions: &cri.NamespaceOption{Network: cri.NamespaceMode_NODE},
		}},
	}
	if systemdCgroup {
		config.Linux.CgroupParent = "system.slice"
	}
	// Cancelling a start half way can leave a shim and mounts, so the start runs to its end.
	steady, cancel := CleanupContext(ctx)
	defer cancel()
	defer func() { err = errors.Join(err, c.removeProbes(steady, config.Metadata.Uid)) }()
	pod, err := c.runtime.RunPodSandbox(steady, &cri.RunPodSandboxRequest{Config: config})
	if err != nil {
		return fmt.Errorf("starting a sandbox: %w", c.explain(err))
	}
	if err := Sleep(ctx, settleTime); err != nil {
		return err
	}
	resp, err := c.runtime.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: pod.PodSandboxId, Verbose: true})
	if status.Code(err) == codes.NotFound {
		return errDied
	} else if err != nil {
		return fmt.Errorf("asking for the sandbox's status: %w", err)
	}
	var info struct {
		PID int `json:"pid"`
	}
	_ = json.Unmarshal([]byte(resp.Info["info"]), &info)
	seesProcesses := c.pid != 0 && info.PID != 0
	if resp.Status.State != cri.PodSandboxState_SANDBOX_READY || seesProcesses && !alive(info.PID) {
		return errDied
	}
	return nil
}

// RunsPods reports whether any sandbox but our own is ready.
func (c *Client) RunsPods(ctx context.Context) bool {
	if c.AwaitCRI(ctx) != nil {
		return false
	}
	list, _ := c.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	return slices.ContainsFunc(list.GetItems(), func(pod *cri.PodSandbox) bool {
		return pod.State == cri.PodSandboxState_SANDBOX_READY && pod.Labels[probeLabel] == ""
	})
}

// removeProbes removes the sandbox with this UID, and any that a killed run left.
func (c *Client) removeProbes(ctx context.Context, uid string) error {
	list, err := c.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{
		Filter: &cri.PodSandboxFilter{LabelSelector: map[string]string{probeLabel: "true"}},
	})
	for _, pod := range list.GetItems() {
		if pod.Metadata.GetUid() != uid && !gone(pod.Labels[ownerLabel]) {
			continue
		}
		_, stopErr := c.runtime.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: pod.Id})
		if _, removeErr := c.runtime.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: pod.Id}); removeErr != nil {
			err = errors.Join(err, stopErr, removeErr)
		}
	}
	if err != nil {
		return fmt.Errorf("removing the test sandbox: %w", err)
	}
	return nil
}
