# about: A virtual machine for each pod
# version: 4.4.0
# Kata Containers, with QEMU and Cloud Hypervisor, from Kata's payload image.
# Guide: docs/runtimes/kata.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata}
spec:
  nodeSelector:
    matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]
  requires: {devices: [/dev/kvm]}
  debug: false # turns on the logs of the shim, the hypervisor and the guest's agent
  artifacts:
    - image: quay.io/kata-containers/kata-deploy:4.4.0 # the tag is resolved once, for all nodes
      unpack:
        - "**/kata-static-shim-v2-go.tar.zst"
        - "**/kata-static-qemu.tar.zst"
        - "**/kata-static-ovmf.tar.zst"
        - "**/kata-static-cloud-hypervisor.tar.zst"
        - "**/kata-static-virtiofsd.tar.zst"
        - "**/kata-static-kernel.tar.zst"
        - "**/kata-static-rootfs-image.tar.zst"
        - "**/kata-static-rootfs-initrd.tar.zst"
      from: opt/kata
  # Kata's programs and configs name this path.
  links: [{path: /opt/kata, target: .}]
  # Kata reads the config.d beside its config. Add your own settings there.
  files:
    - {path: etc/qemu/configuration.toml, copyFrom: share/defaults/kata-containers/configuration-qemu.toml}
    - {path: etc/clh/configuration.toml, copyFrom: share/defaults/kata-containers/configuration-clh.toml}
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
  classes:
    - name: kata-qemu
      aliases: [kata] # the default class
      configFile: etc/qemu/configuration.toml
      overhead: {cpu: 250m, memory: 320Mi}
      shim: &shim {path: bin/containerd-shim-kata-v2, type: io.containerd.kata.v2}
      privilegedWithoutHostDevices: true
      containerd: &containerd
        podAnnotations: ["io.katacontainers.*"]
        containerAnnotations: ["io.kubernetes.container.terminationMessage*"]
    - name: kata-clh
      configFile: etc/clh/configuration.toml
      overhead: {cpu: 250m, memory: 130Mi}
      shim: *shim
      privilegedWithoutHostDevices: true
      containerd: *containerd
  scheduling:
    nodeLabels: {katacontainers.io/kata-runtime: "true"} # as kata-deploy labels its nodes
