name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  linux:
    strategy:
      matrix:
        # The oldest with OpenSSL 3, which is linked in, so that the packages run on all later ones.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/install-packages build-essential pkg-config libssl-dev zlib1g-dev openssh-server python3 bubblewrap
      - run: scripts/check-release
      - run: scripts/package packages
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: packages/

  macos:
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: brew install openssl@3 pkgconf
      # The other tests need a node or a sandbox, and both are Linux.
      - run: cargo test --locked --lib -p runward-core -p runward-policy -p runward-project -p runward-store
      - run: scripts/package packages
      - name: Start the daemon from the package
        run: |
          cd "$RUNNER_TEMP"
          tar -xzf "$GITHUB_WORKSPACE"/packages/*.tar.gz --strip-components=1
          export RUNWARD_HOME="$RUNNER_TEMP/home"
          bin/runward doctor
          bin/runward audit verify
          bin/runward daemon stop
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: packages/

  publish:
    needs: [linux, macos]
    if: github.ref_type == 'tag'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: |
          sha256sum runward* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft runward* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
