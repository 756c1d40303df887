package provisioner

import (
	"slices"
	"testing"
)

func TestEachTypeOfSettingBecomesFlags(t *testing.T) {
	type example struct {
		Text    string   `mapstructure:"some_text" guest:"flag"`
		Switch  bool     `mapstructure:"switch" guest:"flag"`
		Number  int      `mapstructure:"number" guest:"flag"`
		Repeats []string `mapstructure:"repeats" guest:"flag"`
		Secret  string   `mapstructure:"secret"`
	}
	if got := guestFlags(example{Repeats: []string{}, Secret: "a"}); got != nil {
		t.Errorf("with nothing set: %q", got)
	}
	got := guestFlags(example{Text: "-a b", Switch: true, Number: 3, Repeats: []string{"x,y", "z"}})
	want := []string{"--some-text=-a b", "--switch", "--number=3", "--repeats=x,y", "--repeats=z"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
