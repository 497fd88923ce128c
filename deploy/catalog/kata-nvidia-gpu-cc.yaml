# about: Confidential containers with NVIDIA GPUs
# version: 4.4.0
# Confidential containers on AMD SEV-SNP and Intel TDX, with NVIDIA GPUs that are in confidential mode.
# Guide: docs/guides/runtimes/kata-nvidia-gpu.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata-nvidia-gpu-cc}
spec:
  version: "4.4.0"
  nodeSelector:
    # The GPU Operator sets the second label.
    matchLabels: {kubernetes.io/arch: amd64, nvidia.com/cc.ready.state: "true"}
  requires:
    containerd: ">=1.7"
    devices: [/dev/kvm, /sys/kernel/iommu_groups/0] # the second shows that the IOMMU is on
    pciVendors: ["10de"]
  kernelModules: {fromNode: [vhost_net, vhost_vsock]}
  debug: false # turns on the logs of the shim and the hypervisor
  artifacts:
    - image: &payload quay.io/kata-containers/kata-deploy:4.4.0 # the tag is resolved once, for all nodes
      kataShims: [qemu-nvidia-gpu-snp-runtime-rs, qemu-nvidia-gpu-tdx-runtime-rs]
      from: opt/kata
    - {image: *payload, from: opt/kata-artifacts/nydus-snapshotter, to: nydus}
  # Kata reads the config.d beside its config, so both classes read etc/gpu/config.d.
  files:
    - path: etc/gpu/configuration-snp.toml
      copyFrom: share/defaults/kata-containers/runtime-rs/configuration-qemu-nvidia-gpu-snp-runtime-rs.toml
      kataConfig: true
    - path: etc/gpu/configuration-tdx.toml
      copyFrom: share/defaults/kata-containers/runtime-rs/configuration-qemu-nvidia-gpu-tdx-runtime-rs.toml
      kataConfig: true
    # The shim asks the kubelet which GPUs a pod was given.
    - path: etc/gpu/config.d/10-kubelet.toml
      content: |
        runtime.pod_resource_api_sock = "$(kubeletRoot)/pod-resources/kubelet.sock"
    # The agent's settings are left alone: they are measured.
    - path: etc/gpu/config.d/20-debug.toml
      content: |
        hypervisor.qemu.enable_debug = $(debug)
        runtime.enable_debug = $(debug)
    # Guest pull: the snapshotter fetches nothing, and hands the image's name to the guest.
    - path: nydus/config.toml
      content: |
        version = 1
        root = "/var/lib/nydus-nvidia-gpu-cc"
        address = "/run/nydus-nvidia-gpu-cc/grpc.sock"
        daemon_mode = "none"
        daemon.fs_driver = "proxy"
        snapshot.enable_kata_volume = true
        snapshot.nydus_overlayfs_path = "$(root)/nydus/nydus-overlayfs"
  snapshotters:
    - name: nydus-nvidia-gpu-cc
      command: [nydus/containerd-nydus-grpc, --config, $(root)/nydus/config.toml, --log-to-stdout]
      socket: /run/nydus-nvidia-gpu-cc/grpc.sock
      dataDirectory: /var/lib/nydus-nvidia-gpu-cc
  # Node Feature Discovery sets these labels. The overheads count the hardware's few keys.
  classes:
    - name: kata-qemu-nvidia-gpu-snp
      aliases: [kata-qemu-nvidia-gpu-snp-runtime-rs]
      nodeSelector: {matchLabels: {amd.feature.node.kubernetes.io/snp: "true"}}
      configFile: etc/gpu/configuration-snp.toml
      overhead: {cpu: "1", memory: 10240Mi, sev-snp.amd.com/esids: "1"}
      shim: &shim {path: runtime-rs/bin/containerd-shim-kata-v2, type: io.containerd.kata.v2}
      privilegedWithoutHostDevices: true
      containerd: &containerd
        snapshotter: nydus-nvidia-gpu-cc
        podAnnotations: ["io.katacontainers.*"]
        containerAnnotations: ["io.kubernetes.container.terminationMessage*"]
      crio: &crio {options: {runtime_pull_image: true}}
    - name: kata-qemu-nvidia-gpu-tdx
      aliases: [kata-qemu-nvidia-gpu-tdx-runtime-rs]
      nodeSelector: {matchLabels: {intel.feature.node.kubernetes.io/tdx: "true"}}
      configFile: etc/gpu/configuration-tdx.toml
      overhead: {cpu: "1", memory: 10240Mi, tdx.intel.com/keys: "1"}
      shim: *shim
      privilegedWithoutHostDevices: true
      containerd: *containerd
      crio: *crio
  scheduling:
    nodeLabels: {katacontainers.io/kata-runtime: "true"} # as kata-deploy labels its nodes
