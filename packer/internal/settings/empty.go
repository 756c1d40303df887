package settings

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

// mustNotBeEmpty are the settings whose absence turns off a check or changes what is baked. Packer treats an empty value
// as absent, so a variable that was never set would do that in silence. The aws_ settings are not among them, because
// amazon-eks-ami's template passes them empty.
var mustNotBeEmpty = []string{"trust", "cosign_key", "bundle", "bundle_sha256", "spec_file", "lock_file", "root", "disk", "device", "group", "kms_key"}

// statedSettings returns the names of the settings that a template gives a value other than null.
func statedSettings(raws []any) map[string]bool {
	stated := map[string]bool{}
	for _, raw := range raws {
		switch raw := raw.(type) {
		case cty.Value:
			for name, value := range raw.AsValueMap() {
				stated[name] = !value.IsNull()
			}
		case map[string]any:
			for name, value := range raw {
				stated[strings.ToLower(name)] = value != nil
			}
		}
	}
	return stated
}

// checkNotEmpty refuses each of [mustNotBeEmpty] that is stated, and is empty in the decoded config.
func checkNotEmpty[T any](config *T, stated map[string]bool) error {
	var errs []error
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		name := field.Tag.Get("mapstructure")
		if !stated[name] || !slices.Contains(mustNotBeEmpty, name) {
			continue
		}
		value := reflect.ValueOf(config).Elem().FieldByIndex(field.Index)
		if value.Len() == 0 || value.Kind() == reflect.String && strings.TrimSpace(value.String()) == "" {
			errs = append(errs, fmt.Errorf("%s is empty, as an unset variable would leave it: give it a value, or leave it out or null", name))
		}
	}
	return errors.Join(errs...)
}
