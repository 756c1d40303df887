package outfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// StartWriteback has the disk start on a finished stretch of f. It then works beside the download,
// and not after it, when a sync asks. It is only a hint.
func StartWriteback(f *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}
