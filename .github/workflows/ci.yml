name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      PREBAKE_TOOLS: /opt/prebake-tools
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # tests build the released program from history
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Let debootstrap check Debian's signatures
        run: sudo apt-get update && sudo apt-get install -y debian-archive-keyring
      # The end-to-end tests boot nodes, which needs root.
      - name: Test and lint
        run: |
          sudo git config --system --add safe.directory "$PWD"
          sudo --preserve-env=CI,PREBAKE_TOOLS env "PATH=$PATH" bash .ci/run
