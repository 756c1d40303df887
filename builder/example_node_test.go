package builder_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// These examples change the machine that they run on, so they are only compiled.

func ExampleInstall() {
	result, err := builder.Install(context.Background(), "images.tar", builder.InstallOptions{
		Reporting: builder.Reporting{Logger: slog.Default()},
		Verify:    builder.VerifySandbox,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.PauseName, "proved:", result.Verified.Proved)
}

func ExampleBake() {
	images := spec.Spec{Images: []spec.Image{{Source: "registry.k8s.io/kube-proxy:v1.34.3"}}}
	result, err := builder.Bake(context.Background(), builder.FetchOptions{Spec: images}, builder.InstallOptions{
		Node: builder.Node{Root: "/mnt/ami"},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, image := range result.Images {
		fmt.Println(image.Source, image.Digest)
	}
}

func ExampleDiagnose() {
	ctx := context.Background()
	diagnosis, err := builder.Diagnose(ctx, builder.DiagnoseOptions{})
	if err != nil {
		log.Fatal(err)
	}
	for _, finding := range diagnosis.Findings {
		if finding.ID == "sandbox-image-absent" {
			if _, err := builder.Repair(ctx, builder.RepairOptions{}); err != nil {
				log.Fatal(err)
			}
		}
	}
}
