//go:generate packer-sdc mapstructure-to-hcl2 -type Config,Output

// Package datasource is the prebake-images data source. It resolves a spec before any instance is launched.
package datasource

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/hashicorp/hcl/v2/hcldec"
	"github.com/hashicorp/packer-plugin-sdk/hcl2helper"
	"github.com/zclconf/go-cty/cty"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/logline"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/redact"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/internal/settings"
)

// Config is the data source's settings. The comment of each becomes its entry in docs/reference/packer.md.
type Config struct {
	settings.Spec `mapstructure:",squash"`

	// The platforms that every image must have. The default is those of `spec_file`, else Linux on the host's architecture.
	Platforms []string `mapstructure:"platforms"`
}

// Output is what the data source gives.
type Output struct {
	// The pause image as `REPOSITORY:TAG@DIGEST`, for the provisioner's `pause_image`. Empty with `adopt_pause`.
	PauseImage string `mapstructure:"pause_image"`
	// The other images in that form, for the provisioner's `images`. A local file stays as it is.
	Images []string `mapstructure:"images"`
	// The digest of each source, for the provisioner's `digests`. Use this where images have aliases or other options.
	Digests map[string]string `mapstructure:"digests"`
	// 64 hex digits that change when an image, a name or an option does. They suit AMI names and tags.
	Digest string `mapstructure:"digest"`
}

// Images implements Packer's Datasource.
type Images struct{ config Config }

// ConfigSpec describes the settings to HCL.
func (d *Images) ConfigSpec() hcldec.ObjectSpec { return d.config.FlatMapstructure().HCL2Spec() }

// OutputSpec describes [Output] to HCL.
func (*Images) OutputSpec() hcldec.ObjectSpec { return new(Output).FlatMapstructure().HCL2Spec() }

// Configure reads the settings and returns every mistake in them. It uses no network.
func (d *Images) Configure(raws ...any) error {
	d.config = Config{}
	_, err := settings.Decode(&d.config, raws)
	return redact.Error(errors.Join(err, d.config.Validate(d.config.Platforms...)))
}

// Execute asks the registries. Packer gives it no context: it ends the plugin instead.
func (d *Images) Execute() (cty.Value, error) {
	value, err := d.resolve()
	return value, redact.Error(err)
}

func (d *Images) resolve() (cty.Value, error) {
	none := cty.NullVal(cty.EmptyObject)
	in := d.config.Input(d.config.Platforms...)
	in.Logger = logline.New(log.Writer()) // a data source has no UI, so this is for PACKER_LOG
	s, err := spec.Load(in)
	if err != nil {
		return none, err
	}
	opts := d.config.FetchOptions(s)
	opts.Logger = in.Logger
	result, err := builder.Lock(context.Background(), opts)
	if err != nil {
		return none, err
	}
	if err := settings.HandOverTrust(s); err != nil {
		return none, fmt.Errorf("passing the trust rules on to the provisioner: %w", err)
	}

	// An AMI's name cannot hold the colon of "sha256:".
	_, sum, _ := strings.Cut(result.Digest, ":")
	out := Output{Images: []string{}, Digests: map[string]string{}, Digest: sum}
	if result.Pause != nil {
		out.PauseImage = result.Pause.Reference
	}
	for _, image := range result.Images {
		out.Images = append(out.Images, image.Reference)
	}
	for _, entry := range result.Lock.Images {
		out.Digests[entry.Source] = entry.Digest
	}
	return hcl2helper.HCL2ValueFromConfig(out, d.OutputSpec()), nil
}
