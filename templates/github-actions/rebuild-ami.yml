# Copy to .github/workflows/. It builds the AMI when its lock, its spec or its template changes, as when a pull request
# of update-lock.yml is merged. It expects the eks-al2023 template at the top of the repository.
name: Rebuild the node AMI

on:
  push:
    branches: [main]
    paths: [prebake.lock, prebake.yaml, images.txt, "*.pkr.hcl"]
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

concurrency: rebuild-ami

jobs:
  rebuild:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: hashicorp/setup-packer@v3
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AMI_BUILDER_ROLE }}
          aws-region: us-west-2

      - name: Build
        env:
          PACKER_GITHUB_API_TOKEN: ${{ github.token }}
        run: packer init . && packer build .
