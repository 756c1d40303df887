//go:build linux

package builder

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// alpineWith returns an image in which a scanner finds one package.
func alpineWith(t *testing.T, platform, name string) v1.Image {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	err := w.AddFS(fstest.MapFS{
		"etc/alpine-release":   {Mode: 0o644, Data: []byte("3.20.0\n")},
		"etc/os-release":       {Mode: 0o644, Data: []byte("ID=alpine\nVERSION_ID=3.20.0\n")},
		"lib/apk/db/installed": {Mode: 0o644, Data: []byte("P:" + name + "\nV:1.0-r0\nA:noarch\no:" + name + "\n\n")},
	})
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return testregistry.Image(t, platform, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
}

func TestScannersReadEachExportedArchive(t *testing.T) {
	syft, trivy := testsign.NewProgram(t, "syft"), testsign.NewProgram(t, "trivy")
	r := newTrustRig(t)
	r.opts.Spec.Platforms = []string{"linux/amd64", "linux/arm64"}
	packages := map[string]string{}
	// These two would share a file if only what is unsafe in their names were replaced.
	for repository, name := range map[string]string{"team/app": "first", "team_app": "second"} {
		index := testregistry.Index(t, alpineWith(t, "linux/amd64", name+"-amd64"), alpineWith(t, "linux/arm64", name+"-arm64"))
		source := r.reg.Push(repository+":1", index)
		packages[source] = name
		r.add(source)
	}
	r.fetch()
	dir := filepath.Join(t.TempDir(), "new", "folder")
	result, err := Export(t.Context(), r.out, dir, ExportOptions{})
	r.check(err)
	if files, _ := os.ReadDir(dir); len(files) != 4 || len(result.Archives) != 4 {
		t.Fatalf("got the files %v, and %+v", files, result)
	}
	for _, archive := range result.Archives {
		if !regexp.MustCompile(`^\w[\w.-]+\.tar$`).MatchString(filepath.Base(archive.File)) {
			t.Errorf("the name %q is not safe", archive.File)
		}
		want := "pkg:apk/alpine/" + packages[archive.Source] + strings.Replace(archive.Platform, "linux/", "-", 1) + "@1.0-r0"
		for scanner, found := range map[string]string{
			"syft":  syft.Run(t, "", "scan", "--output=purls", "oci-archive:"+archive.File),
			"trivy": trivy.Run(t, "", "image", "--offline-scan", "--skip-version-check", "--disable-telemetry", "--format=cyclonedx", "--input", archive.File),
		} {
			if !strings.Contains(found, want) {
				t.Errorf("%s does not find %s in %s:\n%s", scanner, want, archive.File, found)
			}
		}
	}
}

func TestExportOfAWholeIndexLeavesOutAttestations(t *testing.T) {
	r := newFetchRig(t)
	r.opts.Spec.Platforms = []string{spec.AllPlatforms}
	r.fetch()
	result, err := Export(t.Context(), r.out, t.TempDir(), ExportOptions{})
	r.check(err)
	var got []string
	for _, archive := range result.Archives {
		got = append(got, archive.Platform)
	}
	if strings.Join(got, " ") != "linux/386 linux/amd64 linux/arm64" {
		t.Errorf("got %q", got)
	}
}

func TestExportLeavesNothingHalfWritten(t *testing.T) {
	r := newTrustRig(t)
	r.only(r.push("app", "1").tagged)
	r.fetch()
	dir := t.TempDir()
	whole := r.read(r.out)

	r.opts.Since = r.write("base.tar", whole)
	r.fetch()
	_, err := Export(t.Context(), r.out, dir, ExportOptions{})
	r.wantError(err, "it is a delta", "prebake join")

	whole[len(whole)-1500]++
	_, err = Export(t.Context(), r.write("damaged.tar", whole), dir, ExportOptions{})
	r.wantError(err, "is corrupt")
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}
