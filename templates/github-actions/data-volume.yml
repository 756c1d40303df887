# Copy to .github/workflows/. It builds a Bottlerocket data volume from prebake.yaml and its lock, on the runner itself,
# and uploads it as an EBS snapshot. No instance is launched. The snapshot's ID is in the run's summary.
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
  COLDSNAP_VERSION: 0.9.0 # 0.7 and earlier leave out zero blocks, which ruins an encrypted volume
  PLATFORM: linux/amd64 # that of the nodes, which need not be the runner's

jobs:
  volume:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5

      # The runner has containerd and cargo.
      - name: Install prebake, xfsprogs and coldsnap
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
          cargo install --locked --version "$COLDSNAP_VERSION" coldsnap

      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AMI_BUILDER_ROLE }}
          aws-region: us-west-2

      - name: Build and prove the volume
        run: |
          prebake fetch --locked --no-cache --platform "$PLATFORM" -f prebake.yaml -o images.tar
          sudo prebake volume -o data.img images.tar

      # Never add --omit-zero-blocks.
      - name: Upload it
        run: coldsnap upload --wait data.img >>"$GITHUB_STEP_SUMMARY"
