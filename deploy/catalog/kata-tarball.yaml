# about: Kata, from its release tarball
# version: 4.4.0
# Kata Containers' Rust shim, with QEMU, Cloud Hypervisor and Dragonball, from Kata's release tarball.
# It is kata.yaml with another source: apply one or the other.
# Guide: docs/guides/runtimes/kata.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata}
spec:
  version: "4.4.0"
  requires: {anyDevice: [/dev/kvm, /dev/mshv]}
  kernelModules: {fromNode: [vhost_net, vhost_vsock]}
  debug: false # turns on the logs of the shim, the hypervisor and the guest's agent
  artifacts:
    - arch: amd64
      url: https://github.com/kata-containers/kata-containers/releases/download/4.4.0/kata-static-4.4.0-amd64.tar.zst
      digest: sha256:ccbc0cbc591089d0c57012b78da64b23ef43e0bac0f869dc7bfebe8588c33986
      from: opt/kata
  # Kata reads the config.d beside its config. Add your own settings there.
  files:
    - path: etc/qemu/configuration.toml
      copyFrom: share/defaults/kata-containers/runtime-rs/configuration-qemu-runtime-rs.toml
      kataConfig: true
    - path: etc/clh/configuration.toml
      copyFrom: share/defaults/kata-containers/runtime-rs/configuration-clh-runtime-rs.toml
      kataConfig: true
    - path: etc/dragonball/configuration.toml
      copyFrom: share/defaults/kata-containers/runtime-rs/configuration-dragonball.toml
      kataConfig: true
    - path: etc/qemu/config.d/20-debug.toml
      content: |
        hypervisor.qemu.enable_debug = $(debug)
        runtime.enable_debug = $(debug)
        agent.kata.enable_debug = $(debug)
        agent.kata.debug_console_enabled = $(debug)
    - path: etc/clh/config.d/20-debug.toml
      content: |
        hypervisor.clh.enable_debug = $(debug)
        runtime.enable_debug = $(debug)
        agent.kata.enable_debug = $(debug)
        agent.kata.debug_console_enabled = $(debug)
    - path: etc/dragonball/config.d/20-debug.toml
      content: |
        hypervisor.dragonball.enable_debug = $(debug)
        runtime.enable_debug = $(debug)
        agent.kata.enable_debug = $(debug)
        agent.kata.debug_console_enabled = $(debug)
  classes:
    - name: kata-qemu
      aliases: [kata, kata-qemu-runtime-rs] # kata is the default class
      requires: {devices: [/dev/kvm]}
      configFile: etc/qemu/configuration.toml
      overhead: {cpu: 250m, memory: 320Mi}
      shim: &shim {path: runtime-rs/bin/containerd-shim-kata-v2, type: io.containerd.kata.v2}
      privilegedWithoutHostDevices: true
      containerd: &containerd
        podAnnotations: ["io.katacontainers.*"]
        containerAnnotations: ["io.kubernetes.container.terminationMessage*"]
    - name: kata-clh # the one hypervisor that also runs on /dev/mshv
      aliases: [kata-clh-runtime-rs]
      configFile: etc/clh/configuration.toml
      overhead: {cpu: 250m, memory: 130Mi}
      shim: *shim
      privilegedWithoutHostDevices: true
      containerd: *containerd
    - name: kata-dragonball
      requires: {devices: [/dev/kvm]}
      configFile: etc/dragonball/configuration.toml
      overhead: {cpu: 250m, memory: 130Mi}
      shim: *shim
      privilegedWithoutHostDevices: true
      containerd: *containerd
  scheduling:
    nodeLabels: {katacontainers.io/kata-runtime: "true"} # as kata-deploy labels its nodes
