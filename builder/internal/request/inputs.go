package request

import (
	"cmp"
	"io"
	"os"
	"path/filepath"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// FetchInputs returns the files that a fetch of s may read: those of the spec, and the user's stores of credentials.
func FetchInputs(s spec.Spec) []string {
	home, _ := os.UserHomeDir() // without a home folder there are no such files to protect
	return append(s.Files(),
		filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker")), "config.json"),
		cmp.Or(os.Getenv("REGISTRY_AUTH_FILE"), filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "containers", "auth.json")),
		cmp.Or(os.Getenv("AWS_CONFIG_FILE"), filepath.Join(home, ".aws", "config")),
		cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), filepath.Join(home, ".aws", "credentials")),
	)
}

// FileBehind returns the name of the file that a stream reads, such as /dev/stdin, or "" if it is no file.
func FileBehind(stream io.Reader) string {
	if file, isFile := stream.(*os.File); isFile {
		return file.Name()
	}
	return ""
}
