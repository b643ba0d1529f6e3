name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@stable
      - uses: Swatinem/rust-cache@v2
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - run: cargo test --workspace --locked
      - run: pip install pytest . --config-settings=build-args="--profile dev"
      - run: pytest python/tests

  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # As root on Debian, the script installs all that the heavy suites need.
    container:
      image: rust:bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup component add clippy rustfmt && apt-get update && apt-get install --yes python3-venv
      - run: .ci/run
