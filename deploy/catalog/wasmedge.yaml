# about: WASI modules, on WasmEdge
# version: 0.6.1
# WasmEdge, for WASI modules, with containerd's own shim.
# Guide: docs/guides/runtimes/webassembly.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: wasmedge}
spec:
  version: "0.6.1"
  requires:
    containerd: ">=1.7"
    cgroupVersion: 2
    cgroupVersionFor: systemd # on v1 it ignores that driver, and pods escape their limits
  artifacts:
    - arch: amd64
      url: https://github.com/containerd/runwasi/releases/download/containerd-shim-wasmedge/v0.6.1/containerd-shim-wasmedge-x86_64-linux-musl.tar.gz
      digest: sha256:99f7f56c64a0524ea1ec3922cd095b108825a513d0212db75a5dfb08ba196cce
    - arch: arm64
      url: https://github.com/containerd/runwasi/releases/download/containerd-shim-wasmedge/v0.6.1/containerd-shim-wasmedge-aarch64-linux-musl.tar.gz
      digest: sha256:4a0fbd8323d401ec9ff30e3d666c6b83d278070a9c26490f616b23a97f1bc546
  classes:
    - name: wasmedge
      shim: {path: containerd-shim-wasmedge-v1, type: io.containerd.wasmedge.v1}
      containerd:
        options: {SystemdCgroup: $(systemdCgroup)} # or pods would escape their limits
