# A delivery pipeline names git refs, charts and other artifacts beside its images.
# image: registry.example.com/ci/sync:4.2
# image: registry.example.com/ci/git-clone:v0.44
# image: acme/git-helper:2.45
# image: ghcr.io/acme/source-controller:v1.4.1
# image: ghcr.io/acme/builder:1.23
# image: ghcr.io/acme/catalog-bundle:v0.3.0
# image: ghcr.io/acme/site:main
# image: golang:1.23
# image: alpine:latest
# image: acme/runner-helper:x86_64-v17.4
apiVersion: batch/v1
kind: CronJob
metadata: {name: sync}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: sync
              image: registry.example.com/ci/sync:4.2
              args:
                - --git-image=registry.example.com/ci/git-clone:v0.44
                - --git-sidecar=acme/git-helper:2.45
                - --source-controller=ghcr.io/acme/source-controller:v1.4.1
                - --revision=acme/config:v1.2.0
                - --mirror=code.example.com/acme/config.git:v2.0
                - --chart=ghcr.io/acme/shop:1.4.0
                - --policy=ghcr.io/acme/rules:1.0
                - --verify=ghcr.io/acme/site:sha256-3f1c9a7be2d04a6c8e5b7d9f0a1c2e3b4d5f60718293a4b5c6d7e8f9a0b1c2d3.sig
              env:
                - {name: SOURCE_REF, value: "acme/website:main"}
                - {name: GIT_TARGET, value: "acme/docs:4f9c2ab"}
                - {name: THEME, value: "acme/theme:master"}
                - {name: SCANNER_DB, value: "ghcr.io/aquasecurity/trivy-db:2"}
                - {name: ARTIFACT_REF, value: "ghcr.io/acme/config@sha256:3f1c9a7be2d04a6c8e5b7d9f0a1c2e3b4d5f60718293a4b5c6d7e8f9a0b1c2d3"}
                - {name: BUNDLE_IMAGE, value: "ghcr.io/acme/catalog-bundle:v0.3.0"}
                - {name: DEPLOYS, value: "ghcr.io/acme/site:main"}
---
apiVersion: acme.io/v1
kind: Pipeline
metadata: {name: build}
spec:
  taskRef: {bundle: "ghcr.io/acme/tasks:0.9"}
  builder: {ref: "ghcr.io/acme/builder:1.23"}
  base: registry.example.com/charts/base:2.0.0
  steps:
    - {name: test, image: "golang:1.23"}
    - {name: notify, image: alpine}
  runnerConfig: |
    [runners.kubernetes]
      helper_image = "acme/runner-helper:x86_64-v17.4"
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {name: config}
spec:
  url: oci://ghcr.io/acme/config
  ref: {tag: v1.2.0}
