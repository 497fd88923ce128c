name: CI
on:
  pull_request:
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
      # The checkout is the runner's, and the tests run as root.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run
