# about: WASI modules and components
# version: 0.6.1
# Wasmtime, for WASI modules and components, with containerd's own shim.
# Guide: docs/guides/runtimes/webassembly.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: wasmtime}
spec:
  version: "0.6.1"
  requires:
    containerd: ">=1.7"
    cgroupVersion: 2
    cgroupVersionFor: systemd # on v1 it ignores that driver, and pods escape their limits
  artifacts:
    - arch: amd64
      url: https://github.com/containerd/runwasi/releases/download/containerd-shim-wasmtime/v0.6.1/containerd-shim-wasmtime-x86_64-linux-musl.tar.gz
      digest: sha256:a9b1215ee670f11414c8fd8e970b52679085929c8ec73a0fe6ed9cf215cf9ba1
    - arch: arm64
      url: https://github.com/containerd/runwasi/releases/download/containerd-shim-wasmtime/v0.6.1/containerd-shim-wasmtime-aarch64-linux-musl.tar.gz
      digest: sha256:0ae922715dd484a923825fd4fa25052fe00f8769d29c236704f1f5638f735ae0
  classes:
    - name: wasmtime
      shim: {path: containerd-shim-wasmtime-v1, type: io.containerd.wasmtime.v1}
      containerd:
        options: {SystemdCgroup: $(systemdCgroup)} # or pods would escape their limits
