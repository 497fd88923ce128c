name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  tests:
    uses: ./.github/workflows/ci.yaml
  release:
    needs: tests
    permissions:
      contents: write
      packages: write
      id-token: write
      attestations: write
    runs-on: ubuntu-24.04
    env:
      ARCHITECTURES: amd64,arm64,ppc64le,s390x
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install the tools
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          rustup target add {aarch64,powerpc64le,s390x}-unknown-linux-gnu
          sudo apt-get update
          sudo apt-get install --yes gcc-{aarch64,powerpc64le,s390x}-linux-gnu libc6-dev-{arm64,ppc64el,s390x}-cross skopeo
      - name: Check that the tag is the workspace's version
        run: test "v$(cargo pkgid shimwright-cli | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - run: cargo xtask outside
      - name: Build, and push the image
        id: push
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          cargo xtask dist --arch "$ARCHITECTURES" --image "$image"
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          cargo xtask image --arch "$ARCHITECTURES" --push "$image"
          echo "image=$image" >> "$GITHUB_OUTPUT"
          digest=$(skopeo inspect --raw "docker://$image:${GITHUB_REF_NAME#v}" | sha256sum | cut -d' ' -f1)
          echo "digest=sha256:$digest" >> "$GITHUB_OUTPUT"
      - uses: actions/attest-build-provenance@v2
        with:
          subject-name: ${{ steps.push.outputs.image }}
          subject-digest: ${{ steps.push.outputs.digest }}
      - uses: actions/attest-build-provenance@v2
        with:
          subject-path: target/dist/*
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/*
