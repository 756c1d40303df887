//go:build linux

package testnode

import (
	"archive/tar"
	"math/rand/v2"
	"strings"
	"time"
)

// RandomLayer returns entries that collide often: few names, so that entries replace each other, pass through links,
// hide lower layers and imply folders. containerd refuses some of these layers, such as one with a dangling hard link.
func RandomLayer(random *rand.Rand) []Entry {
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	folder := func() string { return pick("", "", "a/", "b/", "a/b/", "link/", "a/link/") }

	var entries []Entry
	var files []string
	for range 3 + random.IntN(8) {
		e := Entry{Header: tar.Header{
			Mode:       []int64{0o755, 0o644, 0o600, 0o4755, 0o2750, 0o1777}[random.IntN(6)],
			Uid:        random.IntN(3) * 1000,
			Gid:        random.IntN(3) * 1000,
			ModTime:    time.Unix(1e9+random.Int64N(1000), 0),
			Format:     tar.FormatPAX,
			PAXRecords: map[string]string{},
		}}
		if random.IntN(4) == 0 {
			e.PAXRecords["SCHILY.xattr."+pick("user.one", "user.two", "trusted.ignored")] = pick("x", "y")
		}
		switch kind := random.IntN(14); {
		case kind < 3:
			e.Typeflag, e.Name = tar.TypeDir, folder()+pick("a", "b")
		case kind < 5:
			e.Typeflag, e.Name, e.Linkname = tar.TypeSymlink, pick("", "a/")+"link", pick("a", "/b", "../a/b", ".")
		case kind == 5:
			e.Typeflag, e.Name = tar.TypeReg, folder()+pick(".wh.a", ".wh.b", ".wh.f", ".wh.link")
		case kind == 6:
			e.Typeflag, e.Name = tar.TypeReg, pick("a/", "b/", "a/b/")+".wh..wh..opq"
		case kind == 7:
			e.Typeflag, e.Name, e.Devmajor, e.Devminor = []byte{tar.TypeChar, tar.TypeBlock}[random.IntN(2)], folder()+"device", 1, 3
		case kind < 10 && len(files) > 0:
			e.Typeflag, e.Name, e.Linkname = tar.TypeLink, folder()+pick("hard", "linked"), pick(files...)
		default:
			e.Typeflag, e.Name, e.Content = tar.TypeReg, folder()+pick("f", "g"), strings.Repeat(pick("one", "two"), random.IntN(3))
			if random.IntN(4) == 0 {
				e.PAXRecords["SCHILY.xattr.security.capability"] = netRaw
			}
			files = append(files, e.Name)
		}
		entries = append(entries, e)
	}
	return entries
}
