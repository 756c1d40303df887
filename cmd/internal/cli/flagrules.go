package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// checkFlagValues refuses what would otherwise be dropped in silence: an empty value, as an unset shell variable gives,
// and the first of two values of a single flag.
func checkFlagValues(cmd *cobra.Command) error {
	var errs []error
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if slices.ContainsFunc(valuesOf(flag), isBlank) && !slices.Contains(mayBeEmpty, flag.Name) {
			errs = append(errs, fmt.Errorf("--%s is empty: give it a value, or leave it out", flag.Name))
		}
		if single, ok := flag.Value.(*countedValue); ok && single.count > 1 {
			errs = append(errs, fmt.Errorf("--%s takes one value: give it only once", flag.Name))
		}
	})
	return errors.Join(errs...)
}

func valuesOf(flag *pflag.Flag) []string {
	if list, repeats := flag.Value.(pflag.SliceValue); repeats {
		return list.GetSlice()
	}
	return []string{flag.Value.String()}
}

func isBlank(value string) bool { return strings.TrimSpace(value) == "" }

// mayBeEmpty lists the flags that accept an empty value. For these flags it means "detect the value", which is harmless.
var mayBeEmpty = []string{"address", "cache-dir", "config", "flavor", "verify"}

// countSingleFlags lets [checkFlagValues] see a second value of any flag that takes only one.
func countSingleFlags(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if _, repeats := flag.Value.(pflag.SliceValue); !repeats && flag.Value.Type() == "string" {
			flag.Value = &countedValue{Value: flag.Value}
		}
	})
	for _, sub := range cmd.Commands() {
		countSingleFlags(sub)
	}
}

// countedValue counts how often a flag is set. It refuses nothing itself, since shell completion sets each flag twice.
type countedValue struct {
	pflag.Value
	count int
}

func (v *countedValue) Set(text string) error {
	v.count++
	return v.Value.Set(text)
}
