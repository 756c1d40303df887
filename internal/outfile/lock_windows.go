package outfile

import "os"

// lock has nothing to do, since Windows neither removes nor renames a file that is open.
func lock(*os.File) {}

func removeUnlocked(path string) { _ = os.Remove(path) }

func renameAndClose(f *os.File, from, to string) error {
	if err := f.Close(); err != nil {
		return err
	}
	return os.Rename(from, to)
}
