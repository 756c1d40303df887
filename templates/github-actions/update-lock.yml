# Copy to .github/workflows/. Each night it moves the tags in prebake.lock, and opens a pull request that says what changed.
# Allow GitHub Actions to create pull requests in the repository's settings. rebuild-ami.yml builds what is merged.
name: Update the baked images

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: write
  id-token: write
  pull-requests: write

concurrency: update-lock

env:
  PREBAKE_VERSION: v0.1.0
  BRANCH: prebake/update

jobs:
  update:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      # Only to read ECR.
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

      - name: Move the lock
        id: lock
        run: |
          old=$RUNNER_TEMP/old.lock
          if [ -e prebake.lock ]; then cp prebake.lock "$old"; else echo 'version: 1' >"$old"; fi
          prebake lock -f prebake.yaml
          prebake diff "$old" prebake.lock >"$RUNNER_TEMP/diff.md"
          if [ -n "$(git status --porcelain prebake.lock)" ]; then echo moved=true >>"$GITHUB_OUTPUT"; fi

      # There is one pull request at a time. Until it is merged, each night replaces its commit and its text.
      - name: Open a pull request
        if: steps.lock.outputs.moved
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git switch -C "$BRANCH"
          git add prebake.lock
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit -m 'Update the baked images'
          git push --force origin "$BRANCH"
          open=$(gh pr list --head "$BRANCH" --json number --jq '.[0].number // empty')
          if [ -n "$open" ]; then
            gh pr edit "$open" --body-file "$RUNNER_TEMP/diff.md"
          else
            gh pr create --head "$BRANCH" --title 'Update the baked images' --body-file "$RUNNER_TEMP/diff.md"
          fi
