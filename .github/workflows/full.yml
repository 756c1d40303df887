name: Full tiers

# CI tries a sample of the damages, power cuts and containerd versions on each commit. This tries all of them.
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  full:
    strategy:
      fail-fast: false
      matrix:
        target: [test-damage, test-power, test-versions, test-cluster, test-release]
    runs-on: ubuntu-24.04
    timeout-minutes: 360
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
      # These tests boot nodes, which needs root.
      - name: Run make ${{ matrix.target }}
        env:
          TARGET: ${{ matrix.target }}
        run: |
          sudo git config --system --add safe.directory "$PWD"
          sudo --preserve-env=CI,PREBAKE_TOOLS env "PATH=$PATH" make "$TARGET"
