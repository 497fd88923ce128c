# about: Spin applications in WebAssembly
# version: 0.25.1
# Spin, for WebAssembly applications, under the class that SpinKube's executors name.
# Guide: docs/guides/runtimes/webassembly.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: spin}
spec:
  version: "0.25.1"
  requires:
    containerd: ">=1.7"
    cgroupVersion: 2
    cgroupVersionFor: systemd # on v1 it ignores that driver, and pods escape their limits
  artifacts:
    - arch: amd64
      url: https://github.com/spinframework/containerd-shim-spin/releases/download/v0.25.1/containerd-shim-spin-v2-linux-x86_64.tar.gz
      digest: sha256:1755fbeb2dec7d026faf8c37031d8a025975f5e194b782da10188206a386d6e4
    - arch: arm64
      url: https://github.com/spinframework/containerd-shim-spin/releases/download/v0.25.1/containerd-shim-spin-v2-linux-aarch64.tar.gz
      digest: sha256:5ca9c9207a146a182dc9c870eaaad1afbf64e1d9a4781228dbf6e7ef90ff2e1f
  classes:
    - name: wasmtime-spin-v2
      handler: spin
      shim: {path: containerd-shim-spin-v2, type: io.containerd.spin.v2}
      containerd:
        options: {SystemdCgroup: $(systemdCgroup)} # or pods would escape their limits
