name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  ARCHITECTURES: amd64,arm64,ppc64le,s390x
jobs:
  tests:
    uses: ./.github/workflows/ci.yaml
  outside:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --volume /mnt/lab:/var/lib/shimwright-lab
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the main job builds the last release from the history
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: cargo xtask outside
  # The only job that builds the release. The next two take its files as they are.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - name: Install the tools
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          rustup target add {aarch64,powerpc64le,s390x}-unknown-linux-gnu
          sudo apt-get update
          sudo apt-get install --yes gcc-{aarch64,powerpc64le,s390x}-linux-gnu libc6-dev-{arm64,ppc64el,s390x}-cross
      # Helm renders install.yaml and the OLM bundle, so this is the release that the lab tests with.
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Check that the tag is the workspace's version
        run: test "v$(cargo pkgid shimwright-cli | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - run: cargo xtask dist --arch "$ARCHITECTURES" --image "ghcr.io/${GITHUB_REPOSITORY,,}"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
          if-no-files-found: error
  check-dist:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --volume /mnt/lab:/var/lib/shimwright-lab
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: apt-get update && apt-get install --yes qemu-user
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: target/dist
      - run: cargo xtask check-dist target/dist --arch "$ARCHITECTURES"
  publish:
    needs: [tests, outside, check-dist]
    permissions:
      contents: write
      packages: write
      id-token: write
      attestations: write
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the tools
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          sudo apt-get update
          sudo apt-get install --yes skopeo
          cargo build --locked --package xtask
      - uses: sigstore/cosign-installer@v4.1.2
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: target/dist
      - name: Name the image
        id: image
        shell: bash
        run: |
          digest=$(tar -xOf target/dist/shimwright-*-image.tar index.json | jq --raw-output '.manifests[0].digest')
          echo "name=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"
          echo "digest=$digest" >> "$GITHUB_OUTPUT"
      - uses: actions/attest-build-provenance@v2
        with:
          subject-name: ${{ steps.image.outputs.name }}
          subject-digest: ${{ steps.image.outputs.digest }}
      - uses: actions/attest-build-provenance@v2
        with:
          subject-path: target/dist/*
      - name: Sign and publish
        env:
          GH_TOKEN: ${{ github.token }}
          IMAGE: ${{ steps.image.outputs.name }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          cargo xtask publish target/dist --image "$IMAGE"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/*
