# Copy to .github/workflows/. Each night it asks whether a tag in prebake.yaml has moved, and if so
# builds the AMI and commits the new prebake.lock. It expects the eks-al2023 template at the top of the repository.
name: Rebuild the node AMI

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: write
  id-token: write

concurrency: rebuild-ami

env:
  PREBAKE_VERSION: v0.1.0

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

      - name: Install prebake
        working-directory: ${{ runner.temp }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download "$PREBAKE_VERSION" --repo packerpluginprebake/packer-plugin-prebake \
            --pattern 'prebake_*_linux_amd64.tar.gz' --pattern 'prebake_*_SHA256SUMS'
          sha256sum --check --ignore-missing prebake_*_SHA256SUMS
          sudo tar -xzf prebake_*_linux_amd64.tar.gz -C /usr/local/bin prebake

      - name: See whether a tag has moved
        id: lock
        # The check also exits 1 when a registry fails. Then the second command fails the job,
        # or finds nothing to change.
        run: |
          prebake lock -f prebake.yaml --check || prebake lock -f prebake.yaml
          if [ -n "$(git status --porcelain prebake.lock)" ]; then echo moved=true >>"$GITHUB_OUTPUT"; fi

      - name: Build
        if: steps.lock.outputs.moved || github.event_name == 'workflow_dispatch'
        env:
          PACKER_GITHUB_API_TOKEN: ${{ github.token }}
        run: packer init . && packer build .

      # Only after the build, so that one that failed is tried again the next night.
      - name: Commit the lock
        if: steps.lock.outputs.moved
        run: |
          git add prebake.lock
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit -m 'Update the baked images'
          git push
