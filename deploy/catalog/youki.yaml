# about: An OCI runtime written in Rust
# version: 0.7.0
# youki, beside the node's own runtime. It takes the node's cgroup driver.
# Guide: docs/guides/runtimes/youki.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: youki}
spec:
  version: "0.7.0"
  requires: {cgroupVersion: 2, cgroupVersionFor: systemd} # on v1 it ignores that driver, and pods leave their cgroups
  artifacts:
    - arch: amd64
      url: https://github.com/youki-dev/youki/releases/download/v0.7.0/youki-0.7.0-x86_64-musl.tar.gz
      digest: sha256:a211a16b6b1a985f8ca61bba9a30b9ae40352d04dd7eca04cdecfe7b98b47038
    - arch: arm64
      url: https://github.com/youki-dev/youki/releases/download/v0.7.0/youki-0.7.0-aarch64-musl.tar.gz
      digest: sha256:b96c05c2c82f1d20a74b611188fa120894c50a6128f73856bb371604ecb69bd0
  classes:
    - name: youki
      ociRuntime: {path: youki}
