# about: A patched runc for every ordinary pod, until the node's own is as new
# version: 1.4.3
# Guide: docs/guides/runtimes/runc.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: runc}
spec:
  version: "1.4.3"
  artifacts:
    - arch: amd64
      url: https://github.com/opencontainers/runc/releases/download/v1.4.3/runc.amd64
      digest: sha256:f6ae8efc0fa40079e1475e97cbe9d1bd3f106a28d6af78a11d9f1bd565515e60
      to: runc
    - arch: arm64
      url: https://github.com/opencontainers/runc/releases/download/v1.4.3/runc.arm64
      digest: sha256:633301e2e32f8a5ad54031aab4901eb00308bec677dd15faa2751e8f9dab5ca4
      to: runc
  classes:
    - name: runc-patched
      default: true
      ociRuntime: {path: runc}
      requires: {runc: "<1.4.3"} # a node whose own runc is newer keeps that
