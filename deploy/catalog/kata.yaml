# about: A virtual machine for each pod
# version: 4.4.0
# Kata Containers' Rust shim, with QEMU, Cloud Hypervisor and Dragonball, from Kata's payload image.
# Guide: docs/guides/runtimes/kata.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata}
spec:
  version: "4.4.0"
  nodeSelector:
    matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64, ppc64le, s390x]}]
  requires: {anyDevice: [/dev/kvm, /dev/mshv]}
  kernelModules: {fromNode: [vhost_net, vhost_vsock]}
  debug: false # turns on the logs of the shim, the hypervisor and the guest's agent
  artifacts:
    - arch: amd64
      image: &payload quay.io/kata-containers/kata-deploy:4.4.0 # the tag is resolved once, for all nodes
      kataShims: [qemu-runtime-rs, clh-runtime-rs, dragonball]
      from: opt/kata
    - {arch: arm64, image: *payload, kataShims: [qemu-runtime-rs, dragonball], from: opt/kata}
    - {arch: ppc64le, image: *payload, kataShims: [qemu-runtime-rs], from: opt/kata}
    - {arch: s390x, image: *payload, kataShims: [qemu-runtime-rs], from: opt/kata}
  # Kata reads the config.d beside its config. Add your own settings there.
  files:
    - path: etc/qemu/configuration.toml
      copyFrom: share/defaults/kata-containers/runtime-rs/configuration-qemu-runtime-rs.toml
      kataConfig: true
    - path: etc/clh/configuration.toml
      copyFrom: share/defaults/kata-containers/runtime-rs/configuration-clh-runtime-rs.toml
      kataConfig: true
      optional: true
    - path: etc/dragonball/configuration.toml
      copyFrom: share/defaults/kata-containers/runtime-rs/configuration-dragonball.toml
      kataConfig: true
      optional: true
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
      nodeSelector: {matchLabels: {kubernetes.io/arch: amd64}}
      configFile: etc/clh/configuration.toml
      overhead: {cpu: 250m, memory: 130Mi}
      shim: *shim
      privilegedWithoutHostDevices: true
      containerd: *containerd
    - name: kata-dragonball
      nodeSelector:
        matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]
      requires: {devices: [/dev/kvm]}
      configFile: etc/dragonball/configuration.toml
      overhead: {cpu: 250m, memory: 130Mi}
      shim: *shim
      privilegedWithoutHostDevices: true
      containerd: *containerd
  scheduling:
    nodeLabels: {katacontainers.io/kata-runtime: "true"} # as kata-deploy labels its nodes
