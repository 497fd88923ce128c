name: CI
on:
  pull_request:
  workflow_call:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # The lab needs Debian, and makes namespaces and mounts.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --volume /mnt/lab:/var/lib/shimwright-lab
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade test builds the last release from the history
      # git would refuse the checkout, which the runner's user owns, since the tests run as root.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run
  dependencies:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked cargo-deny@0.19.0
      - run: cargo deny --locked check
  oldest-kubernetes:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --volume /mnt/lab:/var/lib/shimwright-lab
    env:
      SHIMWRIGHT_LAB_KUBERNETES: 1.30.3
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: cargo xtask e2e "main_job,security,api::"
  slow-tests:
    runs-on: ubuntu-24.04
    # GitHub allows no more. Many of these tests boot a machine under QEMU, and some run alone.
    timeout-minutes: 360
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --volume /mnt/lab:/var/lib/shimwright-lab
    steps:
      - uses: actions/checkout@v4
      # The cache keeps the lab's builds of gVisor, the Wasm shim and youki.
      - uses: actions/cache@v4
        with:
          path: /var/lib/shimwright-lab/runtimes-*
          key: runtimes-${{ hashFiles('tests/lab/src/cache/real.rs', 'tests/lab/src/cache/gvisor.rs', 'tests/lab/wasm-shim/**') }}
      - run: HISTORIES=1500 cargo test --locked --package shimwright-controller every_history
      - run: cargo xtask e2e --ignored
