package trust

import (
	"errors"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// maxFileSize bounds a key, a trust policy and a trusted root. Sigstore's own root has about 7 kB.
const maxFileSize = 4 << 20

// readText returns a file as UTF-8, whichever way an editor or a shell saved it.
func readText(name string) ([]byte, error) {
	file, err := input.Read(name, nil, maxFileSize)
	if problem, ok := errors.AsType[input.Problem](err); ok {
		return nil, problem.Err // the caller names the file
	}
	return []byte(file.Text), err
}
