# Copy to .github/workflows/. It builds a Bottlerocket data volume from prebake.yaml and its lock, on the runner itself,
# as an EBS snapshot. No instance is launched. The snapshot's ID is in the run's summary.
# The role needs the policy in docs/reference/iam.md.
name: Build the data volume

on:
  push:
    branches: [main]
    paths: [prebake.lock, prebake.yaml, images.txt]
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

concurrency: data-volume

env:
  PREBAKE_VERSION: v0.1.0
  PLATFORM: linux/amd64 # that of the nodes, which need not be the runner's

jobs:
  volume:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5

      # The runner has containerd.
      - name: Install prebake and xfsprogs
        working-directory: ${{ runner.temp }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download "$PREBAKE_VERSION" --repo packerpluginprebake/packer-plugin-prebake \
            --pattern 'prebake_*_linux_amd64.tar.gz' --pattern 'prebake_*_SHA256SUMS'
          sha256sum --check --ignore-missing prebake_*_SHA256SUMS
          sudo tar -xzf prebake_*_linux_amd64.tar.gz -C /usr/local/bin prebake
          sudo apt-get update
          sudo apt-get install -y xfsprogs

      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AMI_BUILDER_ROLE }}
          aws-region: us-west-2

      # With the repository variable DATA_SNAPSHOT set to an earlier snapshot's ID, only what differs from that is uploaded.
      - name: Build, prove and upload the volume
        env:
          PARENT: ${{ vars.DATA_SNAPSHOT }}
        run: sudo -E prebake volume --snapshot ${PARENT:+--parent "$PARENT"} --locked --platform "$PLATFORM" -f prebake.yaml >>"$GITHUB_STEP_SUMMARY"
