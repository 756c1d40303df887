//go:build linux

package builder

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/package-url/packageurl-go"
	"github.com/xeipuuv/gojsonschema"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// cycloneDXSchema returns CycloneDX's own, which cyclonedx-go ships. Call it before testregistry.Isolate.
func cycloneDXSchema(t *testing.T) *gojsonschema.Schema {
	t.Helper()
	module, err := exec.Command("go", "list", "-m", "-f={{.Dir}}", "github.com/CycloneDX/cyclonedx-go").Output()
	if err != nil {
		t.Fatal(err)
	}
	read := func(name string) gojsonschema.JSONLoader {
		data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(module)), "schema", name))
		if err != nil {
			t.Fatal(err)
		}
		return gojsonschema.NewBytesLoader(data)
	}
	// With the schemas that it refers to at hand, the loader downloads none.
	loader := gojsonschema.NewSchemaLoader()
	if err := loader.AddSchemas(read("spdx.schema.json"), read("jsf-0.82.schemax.json")); err != nil {
		t.Fatal(err)
	}
	schema, err := loader.Compile(read("bom-1.6.schema.json"))
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

// listed returns the components of an inventory that passes the schema.
func listed(t *testing.T, schema *gojsonschema.Schema, document []byte) []cdx.Component {
	t.Helper()
	result, err := schema.Validate(gojsonschema.NewBytesLoader(document))
	if err != nil {
		t.Fatal(err)
	}
	if !result.Valid() {
		t.Fatalf("the schema finds %v in\n%s", result.Errors(), document)
	}
	var bom cdx.BOM
	if err := json.Unmarshal(document, &bom); err != nil {
		t.Fatal(err)
	}
	return *bom.Components
}

func wantProperties(t *testing.T, c cdx.Component, namesAndValues ...string) {
	t.Helper()
	for pair := range slices.Chunk(namesAndValues, 2) {
		if !slices.Contains(*c.Properties, cdx.Property{Name: "prebake:" + pair[0], Value: pair[1]}) {
			t.Errorf("%s lacks %q among %+v", c.BOMRef, pair, *c.Properties)
		}
	}
}

func TestInventoryOfABundle(t *testing.T) {
	schema := cycloneDXSchema(t)
	signer := testsign.NewKeyless(t, testsign.Tag)
	r := newTrustRig(t, signer.Rule())
	image := r.push("team/app", "1")
	signer.Sign(t, image.pinned)
	r.only(image.tagged)
	r.opts.Spec.Images[0].Aliases = []string{"example.com/alias:2"}
	r.opts.Spec.Platforms = []string{"linux/amd64", "linux/arm64"}
	r.fetch()
	document, err := Inventory(t.Context(), InventoryOptions{File: r.out})
	r.check(err)

	components := listed(t, schema, document)
	if len(components) != 2 {
		t.Fatalf("want a component for each platform:\n%s", document)
	}
	for i, arch := range []string{"amd64", "arm64"} {
		c := components[i]
		purl, err := packageurl.FromString(c.PackageURL)
		r.check(err)
		qualifiers := purl.Qualifiers.Map()
		got := []string{purl.Type, purl.Name, purl.Version, qualifiers["arch"], qualifiers["repository_url"], qualifiers["tag"], "sha256:" + (*c.Hashes)[0].Value}
		if want := []string{"oci", "app", image.digest, arch, r.reg.Host + "/team/app", "1", image.digest}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		wantProperties(t, c, "platform", "linux/"+arch, "name", image.tagged, "name", "example.com/alias:2",
			"signer", signer.Email, "signer:issuer", signer.Issuer, "verified", "fetch")
	}

	compressed := filepath.Join(t.TempDir(), "another-name.tar.zst")
	_, err = Fetch(t.Context(), compressed, r.opts)
	r.check(err)
	again, err := Inventory(t.Context(), InventoryOptions{File: compressed})
	r.check(err)
	if !bytes.Equal(again, document) {
		t.Errorf("the same images gave\n%s\nand\n%s", document, again)
	}
}

func TestInventoryOfAReceiptAndItsNode(t *testing.T) {
	schema := cycloneDXSchema(t)
	r := newTrustRig(t)
	document, err := Inventory(t.Context(), InventoryOptions{File: fixtureReceipt})
	r.check(err)
	wantProperties(t, listed(t, schema, document)[0], "verified", "never")

	root := t.TempDir()
	if _, err := Inventory(t.Context(), InventoryOptions{Root: root}); !errors.Is(err, ErrNotFound) {
		t.Errorf("a node that is not baked gives %v", err)
	}
	file := filepath.Join(root, receipt.File)
	r.check(os.MkdirAll(filepath.Dir(file), 0o755))
	r.check(os.WriteFile(file, r.read(fixtureReceipt), 0o644))
	ofNode, err := Inventory(t.Context(), InventoryOptions{Root: root})
	r.check(err)
	if !bytes.Equal(ofNode, document) {
		t.Errorf("the node gives\n%s\nand its receipt\n%s", ofNode, document)
	}

	_, err = Inventory(t.Context(), InventoryOptions{File: r.write("prebake.lock", []byte("version: 1\nimages: []\n"))})
	r.wantError(err, "is a lock")
}

func TestInventoryOfAnImageThatTwoGroupsHold(t *testing.T) {
	schema := cycloneDXSchema(t)
	r := newTrustRig(t)
	baked, err := receipt.Parse(fixtureReceipt, r.read(fixtureReceipt))
	r.check(err)
	baked.Platform = "linux/arm64"
	shared := baked.Images[1]
	shared.Group = "team"
	shared.Names = append([]string{"a.example.com/alias:1"}, shared.Names...)
	shared.Signers = []image.Signer{{Method: image.Keyless, Identity: "release@example.com"}}
	baked.Images = append(baked.Images, shared)
	data, err := baked.Encode()
	r.check(err)
	document, err := Inventory(t.Context(), InventoryOptions{File: r.write("receipt.json", data)})
	r.check(err)

	components := listed(t, schema, document)
	at := slices.IndexFunc(components, func(c cdx.Component) bool { return strings.Contains(c.PackageURL, shared.Target().Digest.Encoded()) })
	if len(components) != len(baked.Images)-1 || at < 0 {
		t.Fatalf("want the image once in\n%s", document)
	}
	wantProperties(t, components[at], "group", "default", "group", "team", "name", shared.Names[0],
		"platform", "linux/arm64", "signer", "release@example.com", "verified", "install")
}
