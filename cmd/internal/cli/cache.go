package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
)

func newCache() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "Manage the download cache",
		Long:  `The cache is --cache-dir, or else $PREBAKE_CACHE_DIR, or else "prebake" in the user's cache folder.`,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newPrune())
	return cmd
}

func newPrune() *cobra.Command {
	var opts builder.PruneOptions
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove downloads from the cache",
		Long:  "Prune empties the cache, or removes only what has not been used for a while. It waits for the runs that are using it.",
		Example: `  prebake cache prune
  prebake cache prune --unused-for 720h`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.Logger = newLogger(cmd.ErrOrStderr())
			result, err := builder.PruneCache(cmd.Context(), opts)
			if err != nil {
				return err
			}
			return report(cmd, result, func(w io.Writer, r *builder.PruneResult) {
				fmt.Fprintf(w, "Removed %s from %s, and kept %s.\n", bytesize.Format(r.RemovedBytes), r.CacheDir, bytesize.Format(r.KeptBytes))
			})
		},
	}
	addCacheFlag(cmd, &opts.CacheDir)
	cmd.Flags().DurationVar(&opts.UnusedFor, "unused-for", 0, "keep what was used within this `DURATION`, such as 720h")
	addJSONFlag(cmd)
	return cmd
}
