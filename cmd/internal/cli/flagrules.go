package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// checkFlagValues refuses what would otherwise be dropped in silence: an empty value, as an unset shell variable gives,
// and the first of two values of a single flag.
func checkFlagValues(cmd *cobra.Command) error {
	var errs []error
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if slices.Contains(valuesOf(flag), "") && !mayBeEmpty(cmd, flag) {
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

// mayBeEmpty reports whether the first release took an empty value for the default, as scripts may rely on.
func mayBeEmpty(cmd *cobra.Command, flag *pflag.Flag) bool {
	if flag.Name == "file" {
		return cmd.Name() == "push"
	}
	return slices.Contains([]string{"address", "cache-dir", "config", "flavor", "root", "verify"}, flag.Name)
}

// singleFlags are those that people may expect to add up. For any other, the last value counts.
var singleFlags = []string{"against", "device", "group", "platform", "since", "trust"}

// countSingleFlags lets [checkFlagValues] see a second value. A flag of such a name that does add up stays as it is.
func countSingleFlags(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_, repeats := flag.Value.(pflag.SliceValue)
		if !repeats && slices.Contains(singleFlags, flag.Name) {
			flag.Value = &countedValue{Value: flag.Value}
		}
	})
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
