# Copy to .github/workflows/. Each week it reads the cluster, and writes what the bake saved to the job's summary.
# If other images are now worth baking, it opens a pull request with the new images.txt and its lock.
# prebake.yaml must name images.txt under images_from. Keep your own choices in prebake.yaml, under images and ignore.
# Allow GitHub Actions to create pull requests in the repository's settings. rebuild-ami.yml builds what is merged.
name: Suggest the images to bake

on:
  schedule:
    # Events last an hour, so choose a time just after your cluster usually adds nodes.
    - cron: "43 9 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  id-token: write
  pull-requests: write

concurrency: suggest-images

env:
  PREBAKE_VERSION: v0.1.0
  BRANCH: prebake/suggest
  BUDGET: 5GB

jobs:
  suggest:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      # The role needs to read ECR, to describe the cluster, and to list its nodes, pods, DaemonSets and events.
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.CLUSTER_READER_ROLE }}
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

      # The dump holds the pods' environment variables, so it stays out of the repository and out of the artifacts.
      - name: Read the cluster
        env:
          CLUSTER: ${{ vars.CLUSTER_NAME }}
        run: |
          aws eks update-kubeconfig --name "$CLUSTER"
          kubectl get nodes,pods,daemonsets,events -A -o json >"$RUNNER_TEMP/cluster.json"

      # coverage exits 1 for the images that are not worth baking, too. If it could not check, it prints no report.
      - name: Report what the bake saved
        run: |
          prebake coverage --markdown --against prebake.lock "$RUNNER_TEMP/cluster.json" >"$RUNNER_TEMP/coverage.md" ||
            test -s "$RUNNER_TEMP/coverage.md"
          cat "$RUNNER_TEMP/coverage.md" >>"$GITHUB_STEP_SUMMARY"

      # The figures in the list's comments change every week. Only a change of the images is worth a pull request.
      - name: Make the new list
        id: list
        run: |
          prebake suggest --budget "$BUDGET" "$RUNNER_TEMP/cluster.json" >"$RUNNER_TEMP/images.txt"
          names() { awk 'NF && $1 !~ /^#/ { print $1 }' "$1" | sort; }
          if [ "$(names images.txt)" != "$(names "$RUNNER_TEMP/images.txt")" ]; then
            cp prebake.lock "$RUNNER_TEMP/old.lock"
            cp "$RUNNER_TEMP/images.txt" images.txt
            prebake lock --no-update -f prebake.yaml
            prebake diff "$RUNNER_TEMP/old.lock" prebake.lock >"$RUNNER_TEMP/diff.md"
            echo changed=true >>"$GITHUB_OUTPUT"
          fi

      # There is one pull request at a time. Until it is merged, each week replaces its commit and its text.
      - name: Open a pull request
        if: steps.list.outputs.changed
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git switch -C "$BRANCH"
          git add images.txt prebake.lock
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit -m 'Bake the images that the cluster runs now'
          git push --force origin "$BRANCH"
          open=$(gh pr list --head "$BRANCH" --json number --jq '.[0].number // empty')
          if [ -n "$open" ]; then
            gh pr edit "$open" --body-file "$RUNNER_TEMP/diff.md"
          else
            gh pr create --head "$BRANCH" --title 'Bake the images that the cluster runs now' --body-file "$RUNNER_TEMP/diff.md"
          fi
