package download

import (
	"io"
	"os"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/cache"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/outfile"
)

// sink is the file that one attempt at a download writes to.
type sink interface {
	io.ReaderAt
	io.WriterAt
	StartWriteback(offset, length int64)
	// Every attempt ends with a call of either commit or discard.
	commit() error
	discard()
}

func (t *transfer) newSink() (sink, error) {
	if t.place != nil {
		return placeSink{t.place}, nil
	}
	file, err := t.download.opts.Cache.Create()
	return cacheSink{File: file, t: t}, err
}

// openWhole opens a completely downloaded blob at offset.
func (t *transfer) openWhole(offset int64) (io.ReadCloser, error) {
	if t.place != nil {
		return io.NopCloser(io.NewSectionReader(t.place, offset, t.Size-offset)), nil
	}
	file, err := os.Open(t.download.opts.Cache.Path(t.Digest))
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// cacheSink is a temporary file that becomes a blob of the cache when it is committed.
type cacheSink struct {
	*os.File
	t *transfer
}

func (s cacheSink) WriteAt(p []byte, offset int64) (int, error) {
	n, err := s.File.WriteAt(p, offset)
	if err != nil {
		return n, cache.WriteError(err)
	}
	return n, nil
}

func (s cacheSink) StartWriteback(offset, length int64) {
	if s.t.download.opts.Lasting {
		outfile.StartWriteback(s.File, offset, length)
	}
}

func (s cacheSink) commit() error { return s.t.download.opts.Cache.Commit(s.File, s.t.Digest) }
func (s cacheSink) discard()      { s.t.download.opts.Cache.Discard(s.File) }

// placeSink is the blob's position in a bundle's file. A later attempt overwrites it.
type placeSink struct{ *outfile.Stretch }

func (placeSink) commit() error { return nil }
func (placeSink) discard()      {}
