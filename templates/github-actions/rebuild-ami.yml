# Copy to .github/workflows/. It bakes the AMI on the runner itself when its lock or its spec changes, as when a pull request
# of update-lock.yml is merged, and each night in case AWS has released a new source. If nothing has changed, it makes nothing.
# The AMI's ID is in the run's summary. The role needs the policy in docs/reference/iam.md.
name: Rebuild the node AMI

on:
  push:
    branches: [main]
    paths: [prebake.lock, prebake.yaml, images.txt]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

concurrency: rebuild-ami

env:
  PREBAKE_VERSION: v0.1.0
  KUBERNETES: "1.34"

jobs:
  rebuild:
    runs-on: ubuntu-24.04 # the nodes' own containerd runs here, so arm64 nodes need an arm64 runner
    steps:
      - uses: actions/checkout@v5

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

      - name: Bake, prove and register the AMI
        run: |
          sudo -E prebake ami --locked -f prebake.yaml \
            --source "ssm:/aws/service/eks/optimized-ami/$KUBERNETES/amazon-linux-2023/x86_64/standard/recommended/image_id" \
            --name "eks-al2023-$KUBERNETES-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT" --tag "prebake/kubernetes=$KUBERNETES" >>"$GITHUB_STEP_SUMMARY"
