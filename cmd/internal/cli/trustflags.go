package cli

import (
	"github.com/spf13/cobra"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// trustFlags say who must have signed the images.
type trustFlags struct {
	file       string
	cosignKeys []string
}

func (f *trustFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.cosignKeys, "cosign-key", nil, "refuse any image, pause too, that the public key in `FILE` has not signed (repeats: any one will do)")
	cmd.Flags().StringVar(&f.file, "trust", "", "refuse any image that the trust rules in `FILE` do not accept")
	cmd.MarkFlagsMutuallyExclusive("cosign-key", "trust")
	_ = cmd.MarkFlagFilename("trust", "yaml", "yml") // fails only for a flag that does not exist
}

// rules returns nil if neither flag is given.
func (f *trustFlags) rules(cmd *cobra.Command) ([]spec.TrustRule, error) {
	return untilSignal(cmd.Context(), func() ([]spec.TrustRule, error) { return spec.LoadTrust(f.file, f.cosignKeys) })
}
