//go:build linux

package layer

import (
	"io"
)

// aheadReader reads its source on another goroutine, so that inflating overlaps writing files.
type aheadReader struct {
	filled  chan filledChunk
	stop    chan struct{}
	current filledChunk
}

type filledChunk struct {
	buffer *[ChunkSize]byte
	unread []byte
	err    error
}

func readAhead(source io.Reader) *aheadReader {
	r := &aheadReader{filled: make(chan filledChunk, 3), stop: make(chan struct{})}
	go func() {
		defer close(r.filled)
		for {
			chunk := fillChunk(source)
			select {
			case r.filled <- chunk:
			case <-r.stop:
				return
			}
			if chunk.err != nil {
				return
			}
		}
	}()
	return r
}

// fillChunk keeps the source's own error, which io.ReadFull would rewrite.
func fillChunk(source io.Reader) filledChunk {
	chunk := filledChunk{buffer: Chunks.Get().(*[ChunkSize]byte)}
	filled := 0
	for filled < ChunkSize && chunk.err == nil {
		var n int
		n, chunk.err = source.Read(chunk.buffer[filled:])
		filled += n
	}
	chunk.unread = chunk.buffer[:filled]
	return chunk
}

func (r *aheadReader) Read(p []byte) (int, error) {
	for len(r.current.unread) == 0 {
		if r.current.err != nil {
			return 0, r.current.err
		}
		r.recycle()
		r.current = <-r.filled
	}
	n := copy(p, r.current.unread)
	r.current.unread = r.current.unread[n:]
	return n, nil
}

func (r *aheadReader) recycle() {
	if r.current.buffer != nil {
		Chunks.Put(r.current.buffer)
	}
}

// Close returns once the source is no longer being read.
func (r *aheadReader) Close() {
	close(r.stop)
	r.recycle()
	for r.current = range r.filled {
		r.recycle()
	}
}
