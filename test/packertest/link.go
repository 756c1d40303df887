//go:build linux

package packertest

import (
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// Link is the network between Packer and a node's sshd.
type Link struct {
	// Setting is the line of a source that makes Packer use the link.
	Setting string

	delay time.Duration
	sent  atomic.Int64
	// cutAt is the count of sent at which the connection breaks, or 0.
	cutAt atomic.Int64
}

// NewLink returns a link on the node's loopback whose round trip takes latency.
func NewLink(node *testnode.Node, latency time.Duration) *Link {
	listener := node.Listen()
	l := &Link{Setting: fmt.Sprint("ssh_port = ", listener.Addr().(*net.TCPAddr).Port), delay: latency / 2}
	go func() {
		for {
			packer, err := listener.Accept()
			if err != nil {
				return
			}
			sshd, err := node.Dial("127.0.0.1:22")
			if err != nil {
				packer.Close()
				continue
			}
			go l.carry(sshd, packer, l.count)
			go l.carry(packer, sshd, func(int) bool { return true })
		}
	}()
	return l
}

// TakeSent returns how many bytes Packer has sent since the last time.
func (l *Link) TakeSent() int64 { return l.sent.Swap(0) }

// CutAfter breaks the connection once, when Packer has sent so many more bytes.
func (l *Link) CutAfter(bytes int64) { l.cutAt.Store(l.sent.Load() + bytes) }

// count reports whether the connection lasts.
func (l *Link) count(bytes int) bool {
	sent := l.sent.Add(int64(bytes))
	at := l.cutAt.Load()
	if at == 0 || sent < at {
		return true
	}
	l.cutAt.Store(0)
	return false
}

// carry delays each piece, but not those behind it: the link is long, not narrow.
func (l *Link) carry(to, from net.Conn, lasts func(bytes int) bool) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 4096)
	defer close(pieces)
	go func() {
		defer to.Close()
		for p := range pieces {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // the other direction sees a broken connection too
		}
	}()
	buf := make([]byte, 256<<10)
	for {
		n, err := from.Read(buf)
		if err != nil || !lasts(n) {
			from.Close()
			return
		}
		pieces <- piece{data: append([]byte(nil), buf[:n]...), due: time.Now().Add(l.delay)}
	}
}
