//go:build linux

package slow_test

import (
	"debug/elf"
	"fmt"
	"io"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

const (
	kubectl    = "kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 30s -n kube-system "
	listImages = "kubeadm config images list --config /root/kubeadm.yaml"
)

// cluster is one node with kubeadm. The API server and kubectl judge it.
type cluster struct {
	*testnode.Node
	t *testing.T
}

func TestCluster(t *testing.T) {
	requireSlow(t, "test-cluster")
	c := newCluster(t)
	c.Boot()

	registry := c.Registry()
	var pause string
	for image := range strings.FieldsSeq(c.Must(listImages)) {
		name, _, _ := strings.Cut(path.Base(image), ":")
		registry.Push(strings.TrimPrefix(image, "registry.k8s.io/"), componentImage(t, name))
		if name == "pause" {
			pause = image
		}
	}
	// The workloads have a registry of their own, which stays up while the control plane has none.
	apps := c.Registry()
	for _, name := range []string{"baked", "retagged", "idle"} {
		apps.Push(name+":1", testnode.PauseImage(t, name))
	}
	c.WriteFile("/root/prebake.yaml", fmt.Sprintf(`version: 1
pause: {source: %[1]q, name: %[1]q}
images: [%[3]s/baked:1, %[3]s/retagged:1, %[3]s/idle:1]
registries: [{host: registry.k8s.io, mirrors: [%[2]q]}]
`, pause, registry.Host, apps.Host))
	t.Log(c.Must(listImages + " | /opt/prebake bake -f /root/prebake.yaml --images-from -"))
	registry.Stop()
	c.Reboot()

	c.Must("kubeadm init --config /root/kubeadm.yaml")
	c.awaitControlPlane()
	c.Must(kubectl + "create configmap witness --from-literal said=before")
	leaders := c.leaders()

	c.judgeSuggestAndCoverage(apps)
	apps.Stop()

	c.Shutdown()
	c.Must("rm -r /var/lib/containerd")
	c.Boot()
	c.awaitControlPlane()
	for _, leader := range leaders {
		c.await(fmt.Sprintf("holders=$(%s)\n[[ $holders != *%q* ]]", listLeaders, leader))
	}
	t.Logf("leaders before: %s; after: %s", leaders, c.leaders())
	if said := c.Must(kubectl + "get configmap witness -o jsonpath={.data.said}"); said != "before" {
		t.Errorf("the cluster's state is lost: %q", said)
	}
	t.Log(c.Must("journalctl -b -o cat | grep '^restored '"))
	t.Log(c.Must("prebake doctor"))
}

func newCluster(t *testing.T) cluster {
	c := cluster{testnode.New(t, testnode.Options{Containerd: "2.4"}), t}
	c.Bind(testnode.CLI(t), "/opt/prebake")
	c.Bind(testnode.Tool(t, "kubectl"), "/usr/bin/kubectl")
	for _, name := range []string{"kubelet", "kubeadm"} {
		c.Bind(filepath.Join(testnode.ToolDir(t, "kube-apiserver"), name), "/usr/bin/"+name)
	}
	for name, target := range map[string]string{
		"kubeadm.yaml":    "/root/",
		"etcd.yaml":       "/root/patches/",
		"kubelet.service": "/etc/systemd/system/",
		"start-kubelet":   "/usr/bin/",
	} {
		c.WriteFile(target+name, read(t, "testdata/"+name))
	}
	// Without QoS cgroups kubelet names no slice.
	c.Must("systemctl -q enable kubelet\nsed -i 's/SystemdCgroup = true/SystemdCgroup = false/' " + testnode.ConfigFile)
	// The API server refuses a loopback address. This one exists only in the node's own network namespace.
	if r := c.Host(exec.Command(testnode.Tool(t, "ip"), "address", "add", "192.0.2.1/32", "dev", "lo")); r.Code != 0 {
		t.Fatal(r)
	}
	return c
}

// componentImage returns an image of the real program, or a stand-in for one that this cluster never runs.
func componentImage(t *testing.T, name string) v1.Image {
	var program string
	switch name {
	case "kube-apiserver", "kube-controller-manager", "kube-scheduler":
		program = filepath.Join(testnode.ToolDir(t, "kube-apiserver"), name)
	case "etcd":
		program = testnode.Tool(t, "etcd")
	default:
		return testnode.PauseImage(t, name)
	}
	files := []testnode.Entry{testnode.File("usr/local/bin/"+name, read(t, program))}
	if loader := loaderOf(t, program); loader != "" {
		files = append(files, testnode.File(loader[1:], read(t, loader)))
	}
	return testnode.Image(t, testnode.Layer(t, files...))
}

// loaderOf returns the dynamic loader that a program names, or "". conda-forge's need it though they link no library.
func loaderOf(t *testing.T, program string) string {
	f, err := elf.Open(program)
	check(t, err)
	defer f.Close()
	for _, segment := range f.Progs {
		if segment.Type == elf.PT_INTERP {
			name, err := io.ReadAll(segment.Open())
			check(t, err)
			return strings.TrimRight(string(name), "\x00")
		}
	}
	return ""
}

// await is like [testnode.Node.Await], with the patience that a control plane needs.
func (c cluster) await(script string) {
	c.t.Helper()
	deadline := time.Now().Add(10 * time.Minute)
	for r := c.Run(script); r.Code != 0; r = c.Run(script) {
		if time.Now().After(deadline) {
			c.t.Fatalf("this never succeeded: %s\n%s\n%s", script, r, c.Run("crictl ps -a"))
		}
		time.Sleep(3 * time.Second)
	}
}

// awaitControlPlane waits until the API server has each pod ready. A status from before the boot does not count,
// so the container that it names must be one that runs now.
func (c cluster) awaitControlPlane() {
	c.t.Helper()
	c.await(kubectl + "get --raw /readyz")
	for _, component := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		c.await(fmt.Sprintf(`status=$(%s get pod %s-node -o jsonpath='{.status.containerStatuses[0].ready} {.status.containerStatuses[0].containerID}')
			running=$(crictl ps -q --name '^%[2]s$')
			test "$status" = "true containerd://$running"`, kubectl, component))
	}
	c.t.Log(c.Must(kubectl + "get pods"))
}

const listLeaders = kubectl + "get leases kube-scheduler kube-controller-manager -o jsonpath='{.items[*].spec.holderIdentity}'"

// leaders returns who holds the leases of the scheduler and the controller manager. Each process has its own name.
func (c cluster) leaders() []string {
	c.t.Helper()
	c.await(`test "$(` + listLeaders + ` | wc -w)" = 2`)
	return strings.Fields(c.Must(listLeaders))
}
