package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

type lockReport struct {
	File string `json:"file"`
	*builder.LockResult
	// Changes lead from the file as it was to the registries as they are.
	Changes []spec.Change `json:"changes"`
}

func newLock() *cobra.Command {
	flags := specFlags{input: spec.Input{IgnoreLock: true}}
	var check bool
	cmd := &cobra.Command{
		Use:   "lock [IMAGE...]",
		Short: "Resolve tags to digests in prebake.lock",
		Long: `Lock writes the digest that each tag has now to prebake.lock. "prebake fetch" and "prebake bake" then
use those digests, even after a tag has moved.

With --check it writes nothing, says which tags have moved, and exits 1 if any has.`,
		Example: `  prebake lock -f prebake.yaml
  prebake lock -f prebake.yaml --check`,
		RunE: func(cmd *cobra.Command, args []string) error {
			opts, err := flags.options(cmd, args)
			if err != nil {
				return err
			}
			file := opts.Spec.LockFile
			// Without --check a lock that cannot be read, as after a merge conflict, is simply written anew.
			old, err := spec.ReadLock(file)
			if check && errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%w: run `prebake lock` first", err)
			} else if check && err != nil || errors.Is(err, spec.ErrNewerFormat) {
				return err
			}
			var stop func()
			opts.Reporting, stop = newReporting(cmd)
			result, err := builder.Lock(cmd.Context(), opts)
			stop()
			if err == nil && !check {
				err = result.Lock.Save(file)
			}
			if err != nil {
				return err
			}
			changes := old.Changes(result.Lock)
			err = report(cmd, lockReport{file, result, changes}, func(w io.Writer, r lockReport) { printLock(w, r, check) })
			if err == nil && check && len(changes) > 0 {
				return errReported
			}
			return err
		},
	}
	flags.registerSources(cmd)
	cmd.Flags().BoolVar(&check, "check", false, "write nothing, and exit 1 if the lock is out of date")
	addJSONFlag(cmd)
	return cmd
}

func printLock(w io.Writer, r lockReport, check bool) {
	for _, c := range r.Changes {
		switch {
		case c.From == "":
			fmt.Fprintf(w, "added    %s  %s\n", c.Source, c.To)
		case c.To == "":
			fmt.Fprintf(w, "removed  %s\n", c.Source)
		default:
			fmt.Fprintf(w, "moved    %s  %s -> %s\n", c.Source, c.From, c.To)
		}
	}
	switch {
	case len(r.Changes) == 0:
		fmt.Fprintf(w, "%s is up to date.\n", r.File)
	case check:
		fmt.Fprintf(w, "%s is out of date: run `prebake lock` to accept these changes.\n", r.File)
	default:
		fmt.Fprintf(w, "Wrote %s.\n", r.File)
	}
}
