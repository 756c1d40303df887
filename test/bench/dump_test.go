//go:build linux

package bench_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testdump"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// BenchmarkDump measures the commands that read a cluster's dump, up to Kubernetes' limits of 5,000 nodes and 150,000 pods.
func BenchmarkDump(b *testing.B) {
	requireDisk(b, 3e9)
	dir := b.TempDir()
	lock := "version: 1\nimages: [{source: registry.example.com/agent-0:1, digest: sha256:" + strings.Repeat("1", 64) + "}]"
	if err := os.WriteFile(filepath.Join(dir, "prebake.lock"), []byte(lock), 0o644); err != nil {
		b.Fatal(err)
	}
	fmt.Print("\n| Nodes | Pods | Dump | Command | CPU | Peak memory |\n|---|---|---|---|---|---|\n")
	for _, nodes := range []int{700, 5000} {
		size := writeDump(b, filepath.Join(dir, "cluster.json"), nodes)
		for _, c := range []struct{ command, want string }{
			{"suggest", fmt.Sprintf("on %d of %[1]d nodes", nodes)},
			{"coverage --against prebake.lock", fmt.Sprintf("On %d nodes", nodes)},
			{"images", "registry.example.com/agent-0:1"},
		} {
			cmd := exec.Command(testnode.CLI(b), append(strings.Fields(c.command), "cluster.json")...)
			cmd.Dir = dir
			out, peak, err := outputAndPeakMemory(cmd) // coverage exits 1, as most images are lacking
			if !bytes.Contains(out, []byte(c.want)) {
				b.Fatalf("%s: %v\n%.500s", c.command, err, out)
			}
			cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			fmt.Printf("| %d | %d | %.0f MB | `%s` | %.1f s | %.0f MB |\n", nodes, nodes*podsPerNode, float64(size)/1e6, cmd.Args[1], cpu.Seconds(), peak)
		}
	}
}

// outputAndPeakMemory runs cmd, and returns its output and its peak RSS in MB. It polls /proc,
// because the figure that wait(2) gives is never below the RSS of the parent.
func outputAndPeakMemory(cmd *exec.Cmd) (output []byte, peak float64, err error) {
	var out bytes.Buffer
	cmd.Stdout = &out
	if err := cmd.Start(); err != nil {
		return nil, 0, err
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case err := <-done:
			return out.Bytes(), peak, err
		case <-time.After(10 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // it is gone once cmd has ended
			peak = max(peak, highWaterKB(status)*1024/1e6)
		}
	}
}

const podsPerNode = 30

// writeDump writes a dump, indented as kubectl does, and returns its size. Each node lists 50 images and runs 6 DaemonSets.
// The other pods belong to Deployments of 24 replicas, each with an image of its own. Every pod has an event of its pull.
func writeDump(b *testing.B, name string, nodes int) int64 {
	const daemonSets, replicas = 6, 24
	f, err := os.Create(name)
	if err != nil {
		b.Fatal(err)
	}
	defer f.Close()
	w := bufio.NewWriter(f)
	var indented bytes.Buffer
	write := func(object string) {
		indented.Reset()
		if err := json.Indent(&indented, []byte(object), "        ", "    "); err != nil {
			b.Fatal(err)
		}
		fmt.Fprintf(w, "        %s,\n", &indented)
	}
	fmt.Fprint(w, `{"apiVersion": "v1", "items": [`+"\n")
	for n := range nodes {
		node := testdump.Node{Name: fmt.Sprintf("ip-10-0-%d-%d.us-west-2.compute.internal", n/256, n%256), Sizes: map[string]int64{}}
		for i := range 50 {
			number := n/replicas*(podsPerNode-daemonSets) + i
			workload, repository := fmt.Sprint("Deployment/app-", number), fmt.Sprint("registry.example.com/app-", number)
			if i < daemonSets {
				number = i
				workload, repository = fmt.Sprint("DaemonSet/agent-", i), fmt.Sprint("registry.example.com/agent-", i)
			}
			id := fmt.Sprintf("%s@sha256:%064x", repository, number)
			node.Sizes[id+" "+repository+":1"] = int64(1+number%100) * 1e7
			if i < podsPerNode {
				write(testdump.Pod{Workload: workload, Node: node.Name, Image: repository + ":1", ImageID: id, Variables: 33}.String())
				write(testdump.Pulled(node.Name, repository+":1", time.Duration(1+i)*time.Second))
			}
		}
		write(node.String())
	}
	fmt.Fprint(w, `{}], "kind": "List"}`)
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
	info, err := f.Stat()
	if err != nil {
		b.Fatal(err)
	}
	return info.Size()
}
