package cli

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/provisioner"
)

// A node option is a field of builder.InstallOptions, a flag that addInstallFlags adds, and a field of
// provisioner.Config. The tests here fail when it is lacking in one of the three.

// notNodeOptions are the fields of builder.InstallOptions that addInstallFlags leaves to others.
var notNodeOptions = []string{
	"Logger", "Progress", // stderr
	"GuardBinary", // the running program
	"SHA256",      // only install has a file
	"NoTrust",     // only install has a bundle that records signers
	"Trust",       // bake has it from the spec's flags
}

// notGuestFlags are the flags of install that the plugin makes itself, and the setting that each comes from.
var notGuestFlags = map[string]string{
	"json":       "",
	"sha256":     "bundle_sha256",
	"trust":      "trust",
	"cosign-key": "cosign_key",
	"no-trust":   "no_trust",
	"no-spec":    "no_spec",
}

// fieldsSetBy gives one of the shared flags a value, and returns the options that this changes.
func fieldsSetBy(name string) []string {
	var opts builder.InstallOptions
	cmd := &cobra.Command{}
	addInstallFlags(cmd, &opts)
	before := reflect.ValueOf(opts)

	values := []string{"true", "7", "7s"}
	if complete, ok := cmd.GetFlagCompletionFunc(name); ok {
		words, _ := complete(cmd, nil, "")
		values = append(words, values...)
	}
	for _, value := range values {
		if value != cmd.Flag(name).DefValue && cmd.Flags().Set(name, value) == nil {
			break
		}
	}

	var changed []string
	for _, field := range reflect.VisibleFields(before.Type()) {
		old := before.FieldByIndex(field.Index).Interface()
		now := reflect.ValueOf(opts).FieldByIndex(field.Index).Interface()
		if !field.Anonymous && !reflect.DeepEqual(old, now) {
			changed = append(changed, field.Name)
		}
	}
	return changed
}

func TestEachNodeOptionOfTheLibraryIsAFlag(t *testing.T) {
	cmd := &cobra.Command{}
	addInstallFlags(cmd, new(builder.InstallOptions))
	covered := slices.Clone(notNodeOptions)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		fields := fieldsSetBy(flag.Name)
		if len(fields) == 0 && flag.Name != "json" {
			t.Errorf("--%s sets no field of builder.InstallOptions", flag.Name)
		}
		covered = append(covered, fields...)
	})
	for _, field := range reflect.VisibleFields(reflect.TypeFor[builder.InstallOptions]()) {
		if !field.Anonymous && !slices.Contains(covered, field.Name) {
			t.Errorf("no flag sets builder.InstallOptions.%s: add one in addInstallFlags", field.Name)
		}
	}
}

func packerSettings() map[string]reflect.StructField {
	settings := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[provisioner.Config]()) {
		settings[field.Tag.Get("mapstructure")] = field
	}
	return settings
}

func TestEachNodeFlagIsAPackerSetting(t *testing.T) {
	settings := packerSettings()
	newInstall().Flags().VisitAll(func(flag *pflag.Flag) {
		if name, special := notGuestFlags[flag.Name]; special {
			if _, found := settings[name]; name != "" && !found {
				t.Errorf("provisioner.Config has no setting %s for --%s", name, flag.Name)
			}
			return
		}
		name := strings.ReplaceAll(flag.Name, "-", "_")
		if settings[name].Tag.Get("guest") != "flag" {
			t.Errorf(`--%s needs a field of provisioner.Config with the tags mapstructure:%q guest:"flag"`, flag.Name, name)
		}
	})
}

func TestEachSettingForTheGuestIsAFlagOfItsType(t *testing.T) {
	for name, field := range packerSettings() {
		if field.Tag.Get("guest") != "flag" {
			continue
		}
		for _, cmd := range []*cobra.Command{newInstall(), newBake()} {
			flag := cmd.Flag(strings.ReplaceAll(name, "_", "-"))
			if flag == nil {
				t.Errorf("%s has no flag for the setting %s", cmd.Name(), name)
				continue
			}
			_, repeats := flag.Value.(pflag.SliceValue)
			isSwitch := flag.Value.Type() == "bool"
			if repeats != (field.Type.Kind() == reflect.Slice) || isSwitch != (field.Type.Kind() == reflect.Bool) {
				t.Errorf("the setting %s is a %s, and %s --%s a %s", name, field.Type, cmd.Name(), flag.Name, flag.Value.Type())
			}
		}
	}
}
