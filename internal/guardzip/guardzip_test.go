package guardzip

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func save(t *testing.T, data []byte) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "program")
	if err := os.WriteFile(file, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestAProgramCarriesItsGuard(t *testing.T) {
	program, guard := []byte("the program"), bytes.Repeat([]byte("the guard "), 100)
	if found, err := Find(save(t, program)); found != nil || err != nil {
		t.Errorf("a plain program gives %v, %v", found, err)
	}
	both, err := Append(program, guard)
	if err != nil || !bytes.HasPrefix(both, program) {
		t.Fatalf("got %q, %v", both, err)
	}
	found, err := Find(save(t, both))
	if err != nil || found == nil {
		t.Fatalf("got %v, %v", found, err)
	}
	var copied bytes.Buffer
	if err := found.CopyTo(&copied); err != nil || !bytes.Equal(copied.Bytes(), guard) {
		t.Errorf("got %q, %v", &copied, err)
	}
	if !found.IsAt(save(t, guard)) || found.IsAt(save(t, bytes.ToUpper(guard))) {
		t.Error("IsAt does not tell a copy from another file of its size")
	}

	const intoTheGuard = 50
	both[len(program)+intoTheGuard]++
	damaged, err := Find(save(t, both))
	if err != nil || damaged.CopyTo(io.Discard) == nil {
		t.Errorf("a damaged guard was copied (%v)", err)
	}
}
