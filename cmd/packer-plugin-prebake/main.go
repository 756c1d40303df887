// Command packer-plugin-prebake is the Packer plugin: the prebake provisioner, the prebake-ami builder and the prebake-images data source.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/packer-plugin-sdk/plugin"
	sdkversion "github.com/hashicorp/packer-plugin-sdk/version"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/version"
	amibuilder "github.com/packerpluginprebake/packer-plugin-prebake/packer/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/datasource"
	"github.com/packerpluginprebake/packer-plugin-prebake/packer/provisioner"
)

func main() {
	release, prerelease, _ := strings.Cut(version.String(), "-")
	set := plugin.NewSet()
	set.SetVersion(sdkversion.InitializePluginVersion(release, prerelease))
	set.RegisterProvisioner(plugin.DEFAULT_NAME, new(provisioner.Provisioner))
	set.RegisterBuilder("ami", new(amibuilder.Builder))
	set.RegisterDatasource("images", new(datasource.Images))
	if err := set.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
