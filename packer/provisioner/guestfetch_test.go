//go:build unix

package provisioner

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"

	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/console"
)

func TestABrokenCredentialHelperIsNeitherFatalNorQuoted(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"config.json":              `{"credsStore": "broken"}`,
		"docker-credential-broken": "#!/bin/sh\necho the-secret; exit 1\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"HOME", "DOCKER_CONFIG", "PATH"} {
		t.Setenv(name, dir)
	}
	var log strings.Builder
	b := &bake{out: console.New(&packersdk.BasicUi{Writer: &log})}
	config, err := b.dockerConfig(t.Context(), map[string]bool{"example.com": true})
	if err != nil || string(config) != `{"auths":{}}` || !strings.Contains(log.String(), "example.com") || strings.Contains(log.String(), "the-secret") {
		t.Errorf("got %s, %v, and the log: %s", config, err, &log)
	}
}
