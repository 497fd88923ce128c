# about: A kernel in user space for each pod
# version: 20261109.0
# gVisor.
# Guide: docs/guides/runtimes/gvisor.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: gvisor}
spec:
  version: "20261109.0"
  requires: {cgroupVersion: 2, cgroupVersionFor: systemd} # on v1 it ignores that driver, and pods escape their limits
  debug: false # for a log of it, also add debug-log = "/var/log/runsc/%ID%/" to runsc_config
  artifacts:
    - arch: amd64
      url: https://storage.googleapis.com/gvisor/releases/release/20261109.0/x86_64/gvisor.tar.bz2
      digest: sha512:1a6b8f74c37b4931ef473f67ec1f601690855bedc52ac709f2fac965c69677aa0426ef44598d8eee1aed72cfdb9df87a2a5f352cb3348880fc61a7732bc10f2a
    - arch: arm64
      url: https://storage.googleapis.com/gvisor/releases/release/20261109.0/aarch64/gvisor.tar.bz2
      digest: sha512:411f2d6f7f98a93643725ce9933ff67a7f96f884c2317be3e2b579b976ceb54065bd1d4292a9d61de38da1940ef21b7e41070127874086b7992fb7b5e7a85897
  files:
    # Each value in runsc_config is a string, and becomes a flag of runsc.
    - path: runsc.toml
      content: |
        binary_name = "$(root)/runsc"
        grouping = true
        [runsc_config]
        systemd-cgroup = "$(systemdCgroup)"
        debug = "$(debug)"
  classes:
    - name: gvisor
      handler: runsc
      shim: {path: containerd-shim-runsc-v1, type: io.containerd.runsc.v1}
      configFile: runsc.toml
      containerd:
        options: {TypeUrl: io.containerd.runsc.v1.options}
        podAnnotations: ["dev.gvisor.*"]
