name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install the tools
        run: |
          rustup toolchain install 1.95 --profile minimal --target aarch64-unknown-linux-gnu
          rustup default 1.95
          sudo apt-get update
          sudo apt-get install --yes gcc-aarch64-linux-gnu skopeo
      - name: Check that the tag is the workspace's version
        run: test "v$(cargo pkgid shimwright-cli | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - run: cargo xtask outside
      - name: Build and publish
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          cargo xtask dist --arch amd64,arm64 --image "$image"
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          cargo xtask image --arch amd64,arm64 --push "$image"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/*
