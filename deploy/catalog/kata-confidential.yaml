# about: Confidential containers on SNP, TDX and IBM SE
# version: 4.4.0
# Confidential containers: AMD SEV-SNP, Intel TDX, IBM Secure Execution, and a class for development.
# Guide: docs/guides/runtimes/kata-confidential.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata-confidential}
spec:
  version: "4.4.0"
  requires: {containerd: ">=1.7", devices: [/dev/kvm]}
  kernelModules: {fromNode: [vhost_net, vhost_vsock]}
  debug: false # turns on the logs of the shim and the hypervisor
  artifacts:
    - arch: amd64
      image: &payload quay.io/kata-containers/kata-deploy:4.4.0 # the tag is resolved once, for all nodes
      kataShims: [qemu-snp, qemu-tdx, qemu-coco-dev]
      from: opt/kata
    - arch: s390x
      image: *payload
      kataShims: [qemu-se, qemu-coco-dev]
      from: opt/kata
    - {image: *payload, from: opt/kata-artifacts/nydus-snapshotter, to: nydus}
  files:
    - path: &snp share/defaults/kata-containers/configuration-qemu-snp.toml
      copyFrom: *snp
      kataConfig: true
      optional: true
    - path: &tdx share/defaults/kata-containers/configuration-qemu-tdx.toml
      copyFrom: *tdx
      kataConfig: true
      optional: true
    - path: &dev share/defaults/kata-containers/configuration-qemu-coco-dev.toml
      copyFrom: *dev
      kataConfig: true
    # All classes but kata-qemu-se read this config.d. The agent's settings are left alone: they are measured.
    - path: share/defaults/kata-containers/config.d/20-node.toml
      content: |
        hypervisor.qemu.enable_debug = $(debug)
        runtime.enable_debug = $(debug)
        runtime.kubelet_root_dir = "$(kubeletRoot)"
    # A Secure Execution image boots only on the machines that it was encrypted for, so it is the node's own.
    - path: se/configuration.toml
      copyFrom: share/defaults/kata-containers/configuration-qemu-se.toml
      kataConfig: true
      optional: true
    - path: se/config.d/20-node.toml
      content: |
        hypervisor.qemu.kernel = "/var/lib/kata-containers/kata-containers-se.img"
        hypervisor.qemu.enable_debug = $(debug)
        runtime.enable_debug = $(debug)
        runtime.kubelet_root_dir = "$(kubeletRoot)"
    # Guest pull: the snapshotter fetches nothing, and hands the image's name to the guest.
    - path: nydus/config.toml
      content: |
        version = 1
        root = "/var/lib/nydus-confidential"
        address = "/run/nydus-confidential/grpc.sock"
        daemon_mode = "none"
        daemon.fs_driver = "proxy"
        snapshot.enable_kata_volume = true
        snapshot.nydus_overlayfs_path = "$(root)/nydus/nydus-overlayfs"
  snapshotters:
    - name: nydus-confidential
      command: [nydus/containerd-nydus-grpc, --config, $(root)/nydus/config.toml, --log-to-stdout]
      socket: /run/nydus-confidential/grpc.sock
      dataDirectory: /var/lib/nydus-confidential
  # Node Feature Discovery sets these labels. The overheads count the hardware's few keys.
  classes:
    - name: kata-qemu-snp
      nodeSelector: {matchLabels: {amd.feature.node.kubernetes.io/snp: "true"}}
      configFile: *snp
      overhead: {cpu: "1", memory: 2048Mi, sev-snp.amd.com/esids: "1"}
      shim: &shim {path: bin/containerd-shim-kata-v2, type: io.containerd.kata.v2}
      privilegedWithoutHostDevices: true
      containerd: &containerd
        snapshotter: nydus-confidential
        podAnnotations: ["io.katacontainers.*"]
        containerAnnotations: ["io.kubernetes.container.terminationMessage*"]
      crio: &crio {options: {runtime_pull_image: true}}
    - name: kata-qemu-tdx
      nodeSelector: {matchLabels: {intel.feature.node.kubernetes.io/tdx: "true"}}
      configFile: *tdx
      overhead: {cpu: "1", memory: 2048Mi, tdx.intel.com/keys: "1"}
      shim: *shim
      privilegedWithoutHostDevices: true
      containerd: *containerd
      crio: *crio
    - name: kata-qemu-se
      nodeSelector: {matchLabels: {feature.node.kubernetes.io/cpu-security.se.enabled: "true"}}
      requires: {devices: [/var/lib/kata-containers/kata-containers-se.img]}
      configFile: se/configuration.toml
      overhead: {cpu: "1", memory: 1024Mi}
      shim: *shim
      privilegedWithoutHostDevices: true
      containerd: *containerd
      crio: *crio
    - name: kata-qemu-coco-dev # needs no such hardware, and protects nothing
      configFile: *dev
      overhead: {cpu: 250m, memory: 160Mi}
      shim: *shim
      privilegedWithoutHostDevices: true
      containerd: *containerd
      crio: *crio
  scheduling:
    nodeLabels: {katacontainers.io/kata-runtime: "true"} # as kata-deploy labels its nodes
