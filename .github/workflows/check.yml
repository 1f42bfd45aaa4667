# This workflow passes actionlint, but has never run.
name: Check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          # The check of the API builds the released commit.
          fetch-depth: 0
      - name: Make room for PyTorch, cuDNN and the builds
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      # A newer Rust would bring new lints, and may need a newer cargo-semver-checks.
      - run: rustup default 1.95.0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        # The last two have ARM processors.
        system: [windows-2025, macos-15, ubuntu-24.04-arm]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - run: cargo test --locked
