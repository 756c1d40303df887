// Command refdoc writes the command line's reference page from the commands themselves.
package main

//go:generate go run -trimpath . ../../../docs/reference/cli.md

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/packerpluginprebake/packer-plugin-prebake/cmd/internal/cli"
)

func main() {
	root := cli.New()
	var page bytes.Buffer
	fmt.Fprintf(&page, "# The command line\n\n<!-- Generated from the commands: run make generate. -->\n\n%s\n\n", root.Long)
	page.WriteString("`prebake completion bash|zsh|fish|powershell` prints a completion script, and `prebake --version` the version.\n")
	commands := leaves(root)
	shared := sharedFlags(commands)
	for _, cmd := range commands {
		describe(&page, cmd, shared)
	}
	fmt.Fprintf(&page, "\n## Shared flags\n\n```\n%s```\n", shared.FlagUsages())
	if err := os.WriteFile(os.Args[1], page.Bytes(), 0o644); err != nil {
		log.Fatal(err)
	}
}

// leaves returns the commands under parent that do work.
func leaves(parent *cobra.Command) []*cobra.Command {
	var commands []*cobra.Command
	for _, cmd := range parent.Commands() {
		if cmd.HasSubCommands() {
			commands = append(commands, leaves(cmd)...)
		} else {
			commands = append(commands, cmd)
		}
	}
	return commands
}

// sharedFlags returns the flags that three or more commands have with the same help text. The page describes those once.
func sharedFlags(commands []*cobra.Command) *pflag.FlagSet {
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	count := map[string]int{}
	for _, cmd := range commands {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			count[flag.Name+flag.Usage]++
			if count[flag.Name+flag.Usage] == 3 && shared.Lookup(flag.Name) == nil {
				shared.AddFlag(flag)
			}
		})
	}
	return shared
}

func describe(page *bytes.Buffer, cmd *cobra.Command, shared *pflag.FlagSet) {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	var sharedNames []string
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if other := shared.Lookup(flag.Name); other != nil && other.Usage == flag.Usage {
			sharedNames = append(sharedNames, "`--"+flag.Name+"`")
		} else {
			own.AddFlag(flag)
		}
	})
	fmt.Fprintf(page, "\n## %s\n\n%s.\n\n```\n%s\n```\n", cmd.CommandPath(), cmd.Short, strings.TrimSpace(cmd.UseLine()+"\n\n"+own.FlagUsages()))
	if len(sharedNames) > 0 {
		fmt.Fprintf(page, "\n[Shared flags](#shared-flags): %s.\n", strings.Join(sharedNames, ", "))
	}
	if cmd.Long != "" {
		fmt.Fprintf(page, "\n%s\n", cmd.Long)
	}
	if cmd.Example != "" {
		fmt.Fprintf(page, "\n```sh\n%s\n```\n", cmd.Example)
	}
}
