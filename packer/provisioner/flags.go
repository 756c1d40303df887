package provisioner

import (
	"fmt"
	"reflect"
	"strings"
)

// guestFlags returns, as the CLI takes them, those of a struct's settings that are set and have the tag guest:"flag".
// no_guard becomes --no-guard, and a list becomes a flag that repeats.
func guestFlags[Settings any](settings Settings) []string {
	var flags []string
	for field, value := range reflect.ValueOf(settings).Fields() {
		if field.Tag.Get("guest") != "flag" || value.IsZero() {
			continue
		}
		flag := "--" + strings.ReplaceAll(field.Tag.Get("mapstructure"), "_", "-")
		switch value.Kind() {
		case reflect.Bool:
			flags = append(flags, flag)
		case reflect.Slice:
			for _, item := range value.Seq2() {
				flags = append(flags, fmt.Sprintf("%s=%v", flag, item))
			}
		default:
			flags = append(flags, fmt.Sprintf("%s=%v", flag, value))
		}
	}
	return flags
}
