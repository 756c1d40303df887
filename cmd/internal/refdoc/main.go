// Command refdoc writes the command line's reference page from the commands themselves.
package main

//go:generate go run -trimpath . ../../../docs/cli.md

import (
	"bytes"
	"fmt"
	"log"
	"os"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/cmd/internal/cli"
)

func main() {
	root := cli.New()
	var page bytes.Buffer
	fmt.Fprintf(&page, "# The command line\n\n<!-- Generated from the commands: run make generate. -->\n\n%s\n\n", root.Long)
	page.WriteString("`prebake completion bash|zsh|fish|powershell` prints a completion script, and `prebake --version` the version.\n")
	describe(&page, root)
	if err := os.WriteFile(os.Args[1], page.Bytes(), 0o644); err != nil {
		log.Fatal(err)
	}
}

func describe(page *bytes.Buffer, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.HasSubCommands() {
			describe(page, cmd)
			continue
		}
		fmt.Fprintf(page, "\n## %s\n\n%s.\n\n```\n%s\n\n%s```\n", cmd.CommandPath(), cmd.Short, cmd.UseLine(), cmd.LocalFlags().FlagUsages())
		if cmd.Long != "" {
			fmt.Fprintf(page, "\n%s\n", cmd.Long)
		}
		if cmd.Example != "" {
			fmt.Fprintf(page, "\n```sh\n%s\n```\n", cmd.Example)
		}
	}
}
