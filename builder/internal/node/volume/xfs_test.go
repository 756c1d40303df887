//go:build linux

package volume

import (
	"encoding/binary"
	"strings"
	"testing"
)

func TestEachReleaseOfMkfsGetsOnlyOptionsThatItKnows(t *testing.T) {
	const first = "-m reflink=1,rmapbt=0"
	for version, want := range map[string]string{
		"5.0.0":  first,
		"5.18.0": first + " -m bigtime=1,inobtcount=1",
		"6.6.0":  first + " -m bigtime=1,inobtcount=1 -i nrext64=0",
		"6.18.0": first + " -m bigtime=1,inobtcount=1 -i nrext64=0 -i exchange=0 -n parent=0",
	} {
		args, err := featureArgs("mkfs.xfs version " + version)
		if got := strings.Join(args, " "); got != want || err != nil {
			t.Errorf("%s: got %q, %v", version, got, err)
		}
	}
	if _, err := featureArgs("BusyBox v1.36"); err == nil {
		t.Error("another program passed for mkfs.xfs")
	}
}

func TestFeaturesPastLinux515AreSeen(t *testing.T) {
	const bigtime, nrext64 = 1 << 3, 1 << 5
	for features, want := range map[uint32]bool{bigtime: false, bigtime | nrext64: true} {
		superblock := make([]byte, 512)
		binary.BigEndian.PutUint32(superblock[mountFeaturesOffset:], features)
		if hasNewFeatures(superblock) != want {
			t.Errorf("features %b: want %t", features, want)
		}
	}
}
