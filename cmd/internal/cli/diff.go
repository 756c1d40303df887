package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
)

func newDiff() *cobra.Command {
	var exitCode bool
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Say what changed between two locks, bundles or receipts",
		Long: `Diff says which images were added, removed and moved from OLD to NEW. Each is a lock, a bundle or a receipt.
A new tag of the same repository is shown as one move, from the old tag to the new.
Unless a side is a lock, it also says which names and settings changed, and how many bytes of layers are new.

The text is Markdown, fit for a pull request. It reads no layer and uses no network.`,
		Example: `  git show HEAD:prebake.lock | prebake diff /dev/stdin prebake.lock
  prebake diff /var/lib/prebake/receipt.json images.tar --exit-code`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			difference, err := builder.Diff(cmd.Context(), args[0], args[1])
			if err != nil {
				return err
			}
			if err := report(cmd, difference, printDiff); err != nil {
				return err
			}
			if exitCode && !difference.Empty() {
				return errReported
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit 1 if anything changed")
	addJSONFlag(cmd)
	return cmd
}

func printDiff(w io.Writer, d *builder.Difference) {
	if d.Empty() {
		fmt.Fprintln(w, "No image has changed.")
		return
	}
	groups := []struct {
		verb    string
		changes []builder.ImageChange
	}{{"added", d.Added}, {"removed", d.Removed}, {"moved", d.Moved}, {"changed", d.Changed}}

	var counts []string
	for _, group := range groups {
		if len(group.changes) > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", len(group.changes), group.verb))
		}
	}
	fmt.Fprintf(w, "Images: %s.", strings.Join(counts, ", "))
	if d.NewBytes != nil {
		fmt.Fprintf(w, " New layers: %s.", bytesize.Format(*d.NewBytes))
	}
	fmt.Fprint(w, "\n\n")
	for _, group := range groups {
		for _, change := range group.changes {
			printImageChange(w, group.verb, change)
		}
	}
}

func printImageChange(w io.Writer, verb string, c builder.ImageChange) {
	subject := codeSpan(c.Source)
	if c.Name != "" {
		subject = codeSpan(c.Name) + " of " + subject
	}
	if c.OldSource != "" {
		subject = codeSpan(c.OldSource) + " to " + subject
	}
	fmt.Fprintf(w, "- %s %s", verb, subject)
	if c.NewBytes != nil {
		fmt.Fprintf(w, ": %s new of %s", bytesize.Format(*c.NewBytes), bytesize.Format(*c.Size))
	} else if c.Size != nil {
		fmt.Fprintf(w, ": %s", bytesize.Format(*c.Size))
	}
	fmt.Fprintln(w)
	if c.From != c.To && c.From != "" {
		fmt.Fprintf(w, "  - was %s\n", codeSpan(c.From))
	}
	if c.From != c.To && c.To != "" {
		fmt.Fprintf(w, "  - now %s\n", codeSpan(c.To))
	}
	printTraits(w, "gained", c.Gained)
	printTraits(w, "lost", c.Lost)
}

// printTraits prints only a few, as eks_regions gives an image dozens of names.
func printTraits(w io.Writer, verb string, traits []string) {
	const most = 5
	for _, trait := range traits[:min(most, len(traits))] {
		fmt.Fprintf(w, "  - %s %s\n", verb, codeSpan(trait))
	}
	if len(traits) > most {
		fmt.Fprintf(w, "  - %s %d more, which --json lists\n", verb, len(traits)-most)
	}
}

// codeSpan keeps a path's characters from being taken for Markdown.
func codeSpan(text string) string {
	quoted := strconv.Quote(text)
	return "`" + strings.ReplaceAll(quoted[1:len(quoted)-1], "`", `\x60`) + "`"
}
