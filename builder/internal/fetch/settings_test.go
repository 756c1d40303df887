package fetch

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// A setting that is added to image.Settings fails here until each place that must know it does.
func TestEachSettingOfAnImageIsCarried(t *testing.T) {
	defaults := image.DefaultSettings()
	for field := range reflect.TypeFor[image.Settings]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		want := defaults
		value := reflect.ValueOf(&want).Elem().FieldByIndex(field.Index)
		value.SetBool(!value.Bool())

		text := fmt.Sprintf("images: ['a:1', {source: 'a:1', %s: %t}]", key, value.Bool())
		loaded, err := spec.Load(spec.Input{File: "-", Stdin: strings.NewReader(text)})
		if err != nil {
			t.Fatal(err)
		}
		if got := settingsOf(loaded.Images[0], defaults); got != want {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
		text = fmt.Sprintf("images: [{source: 'a:1', %[1]s: true}, {source: 'a:1', %[1]s: false}]", key)
		if _, err := spec.Load(spec.Input{File: "-", Stdin: strings.NewReader(text)}); err == nil {
			t.Errorf("%s: the contradiction is not refused", text)
		}
		if slices.Contains(want.Enabled(), key) != value.Bool() || !slices.Contains(want.Merge(defaults).Enabled(), key) {
			t.Errorf("Enabled or Merge does not know %s", key)
		}
		if want.Fingerprint() == defaults.Fingerprint() {
			t.Errorf("Fingerprint does not know %s", key)
		}
	}
	if got := defaults.Fingerprint(); got != "true true" {
		t.Errorf("the defaults' fingerprint is now %q, which changes the digest of every set of images", got)
	}
}
