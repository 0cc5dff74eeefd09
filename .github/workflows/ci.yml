name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # The oldest that the crates allow.
  RUSTUP_TOOLCHAIN: 1.95.0

defaults:
  run:
    shell: bash

jobs:
  linux:
    name: Linux, ${{ matrix.script }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        script: [run, installs]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: .ci/${{ matrix.script }}

  # These machines have a virtual or a software GPU at most, so they say little about a real one.
  others:
    name: ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025, ubuntu-24.04-arm]
    env:
      CARGO_INCREMENTAL: 0
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - id: build
        run: cargo test --config .ci/quick.toml --workspace --locked --no-run
      # Each of the rest runs even if one before it has failed.
      - if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: target/debug/tinsmith doctor
      - if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: target/debug/tinsmith demo
      - if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: cargo test --config .ci/quick.toml --workspace --locked --no-fail-fast
      - if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: target/debug/xtask verify
      # Apple's own compiler, which needs no GPU. It fails if that is missing, or if any template is left out.
      - if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'macOS' }}
        env:
          TINSMITH_REQUIRE_METAL_COMPILER: 1
        run: target/debug/xtask verify --device cpu --long 'Metal source'

  # Each is built on its own kind of machine, so that it can be tried there. One serves every Python from 3.11.
  wheels:
    name: Wheel, ${{ matrix.name }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: macos-arm64, os: macos-15, target: aarch64 }
          - { name: macos-x86-64, os: macos-15-intel, target: x86_64 }
          - { name: linux-x86-64, os: ubuntu-24.04, target: x86_64 }
          - { name: linux-arm64, os: ubuntu-24.04-arm, target: aarch64 }
          - { name: windows-x86-64, os: windows-2025, target: x64 }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          # Only Linux reads this: glibc 2.28 or later.
          manylinux: "2_28"
          args: --release --out dist
      # First, so that a wheel that fails below can be looked into.
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.name }}
          path: dist/*.whl
          if-no-files-found: error
      - run: python .ci/check_wheel.py dist/*.whl
      - run: python -m pip install dist/*.whl
      - run: python python/examples/mnist.py | tee log && tail -n 1 log | grep -E '^test accuracy. 0\.(89|9)'
      - run: tinsmith demo
