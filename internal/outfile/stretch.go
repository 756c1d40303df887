package outfile

import (
	"io"
	"sort"
)

// Stretch is a part of a file that is filled out of turn. Several goroutines may use it, beside the file's writer.
type Stretch struct {
	file       *File
	start, end int64
}

// CanReserve reports whether the file is a regular one of our own making.
func (f *File) CanReserve() bool { return f.partial != nil }

// Reserve sets length bytes at offset aside. Calls come in the order of the file, and before any write.
func (f *File) Reserve(offset, length int64) *Stretch {
	s := &Stretch{file: f, start: offset, end: offset + length}
	f.reserved = append(f.reserved, s)
	return s
}

// ahead returns how many of the next limit bytes are alike in being reserved or not.
func (f *File) ahead(limit int) (length int, reserved bool) {
	at := sort.Search(len(f.reserved), func(i int) bool { return f.reserved[i].end > f.size })
	if at == len(f.reserved) {
		return limit, false
	}
	next := f.reserved[at]
	if next.start > f.size {
		return int(min(next.start-f.size, int64(limit))), false
	}
	return int(min(next.end-f.size, int64(limit))), true
}

func (f *File) passOver(p []byte) (int, error) {
	if _, err := f.file.Seek(int64(len(p)), io.SeekCurrent); err != nil {
		return 0, writeError(f.path, withoutPath(err))
	}
	f.size += int64(len(p))
	return len(p), nil
}

// WriteAt implements [io.WriterAt], for offsets from the start of the stretch.
func (s *Stretch) WriteAt(p []byte, offset int64) (int, error) {
	if s.start+offset+int64(len(p)) > s.end {
		return 0, writeError(s.file.path, io.ErrShortWrite)
	}
	n, err := s.file.file.WriteAt(p, s.start+offset)
	if err != nil {
		return n, writeError(s.file.path, withoutPath(err))
	}
	return n, nil
}

// ReadAt implements [io.ReaderAt] likewise.
func (s *Stretch) ReadAt(p []byte, offset int64) (int, error) {
	return io.NewSectionReader(s.file.file, s.start, s.end-s.start).ReadAt(p, offset)
}

// StartWriteback is as the function of that name.
func (s *Stretch) StartWriteback(offset, length int64) {
	StartWriteback(s.file.file, s.start+offset, length)
}
