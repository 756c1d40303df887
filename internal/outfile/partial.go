package outfile

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	partialPrefix = ".prebake-"
	partialSuffix = ".partial"
)

// partial is a file that is being written, in the folder of its target. Where the file system allows, it has no name,
// so that even kill -9 leaves nothing. Elsewhere it is hidden and locked, and the next run removes one that is not locked.
type partial struct {
	file   *os.File
	target string
	// hidden is its name, which an unnamed file gets just before the target's.
	hidden  string
	unnamed bool
}

func newPartial(target string, mode fs.FileMode) (*partial, error) {
	dir := filepath.Dir(target)
	removeAbandoned(dir)
	file, err := createUnnamed(dir, mode)
	if err != nil {
		return newNamedPartial(target, mode)
	}
	lock(file)
	return &partial{file: file, target: target, hidden: hiddenName(dir), unnamed: true}, nil
}

func newNamedPartial(target string, mode fs.FileMode) (*partial, error) {
	for {
		hidden := hiddenName(filepath.Dir(target))
		file, err := os.OpenFile(hidden, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return nil, err
		}
		lock(file)
		// Until it was locked, another run could take it for abandoned.
		if _, err := os.Lstat(hidden); !os.IsNotExist(err) {
			return &partial{file: file, target: target, hidden: hidden}, nil
		}
		_ = file.Close()
	}
}

func hiddenName(dir string) string {
	return filepath.Join(dir, partialPrefix+rand.Text()+partialSuffix)
}

// removeAbandoned removes what killed runs left in dir.
func removeAbandoned(dir string) {
	names, _ := fs.Glob(os.DirFS(dir), partialPrefix+"*"+partialSuffix) // the pattern is good
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			removeUnlocked(path)
		}
	}
}

func (p *partial) commit() error {
	if err := p.file.Sync(); err != nil {
		return err
	}
	if p.unnamed {
		if err := link(p.file, p.hidden); err != nil {
			return err
		}
	}
	return renameAndClose(p.file, p.hidden, p.target)
}

func (p *partial) discard() {
	_ = p.file.Close()
	_ = os.Remove(p.hidden)
}
