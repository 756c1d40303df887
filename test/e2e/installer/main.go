// Command installer calls the library as another program would: installer BUNDLE GUARD-BINARY.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
)

func main() {
	_, err := builder.Install(context.Background(), os.Args[1], builder.InstallOptions{GuardBinary: os.Args[2]})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
