# about: Kata with NVIDIA GPUs passed through
# version: 4.4.0
# Kata Containers with whole NVIDIA GPUs in the guest, and images on erofs.
# Guide: docs/guides/runtimes/kata-nvidia-gpu.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata-nvidia-gpu}
spec:
  version: "4.4.0"
  nodeSelector:
    matchLabels: {kubernetes.io/arch: amd64}
    # A GPU in confidential mode serves only a confidential guest.
    matchExpressions: [{key: nvidia.com/cc.ready.state, operator: NotIn, values: ["true"]}]
  requires:
    containerd: ">=2.3" # whose default differ can unpack for erofs
    devices: [/dev/kvm, /sys/kernel/iommu_groups/0] # the second shows that the IOMMU is on
    pciVendors: ["10de"]
    programs: [mkfs.erofs]
  kernelModules: {fromNode: [erofs, vhost_net, vhost_vsock]}
  debug: false # turns on the logs of the shim, the hypervisor and the guest's agent
  artifacts:
    - image: quay.io/kata-containers/kata-deploy:4.4.0 # the tag is resolved once, for all nodes
      kataShims: [qemu-nvidia-gpu-runtime-rs]
      from: opt/kata
  # Kata reads the config.d beside its config. Add your own settings there.
  files:
    - path: etc/gpu/configuration.toml
      copyFrom: share/defaults/kata-containers/runtime-rs/configuration-qemu-nvidia-gpu-runtime-rs.toml
      kataConfig: true
    # The shim asks the kubelet which GPUs a pod was given.
    - path: etc/gpu/config.d/10-kubelet.toml
      content: |
        runtime.pod_resource_api_sock = "$(kubeletRoot)/pod-resources/kubelet.sock"
    - path: etc/gpu/config.d/20-debug.toml
      content: |
        hypervisor.qemu.enable_debug = $(debug)
        runtime.enable_debug = $(debug)
        agent.kata.enable_debug = $(debug)
        agent.kata.debug_console_enabled = $(debug)
  # With these settings containerd skips erofs on a node that cannot have it, and serves the other pods.
  containerd:
    config: |
      version = 3
      [plugins."io.containerd.cri.v1.images"]
      discard_unpacked_layers = false
      [plugins."io.containerd.differ.v1.erofs"]
      mkfs_options = ["-T0", "--mkfs-time", "--sort=none"]
      [plugins."io.containerd.snapshotter.v1.erofs"]
      default_size = "0" # what a container writes stays in the guest's memory
      set_immutable = true
  checks:
    - command:
        - /bin/sh
        - -c
        - |
          mkfs.erofs --help 2>&1 | grep -q -e --sort && exit
          echo "mkfs.erofs has no --sort; install erofs-utils 1.8.2 or later" >&2
          exit 1
  classes:
    - name: kata-qemu-nvidia-gpu
      aliases: [kata-qemu-nvidia-gpu-runtime-rs]
      configFile: etc/gpu/configuration.toml
      overhead: {cpu: "1", memory: 10240Mi}
      shim: {path: runtime-rs/bin/containerd-shim-kata-v2, type: io.containerd.kata.v2}
      privilegedWithoutHostDevices: true
      containerd:
        snapshotter: erofs
        podAnnotations: ["io.katacontainers.*"]
        containerAnnotations: ["io.kubernetes.container.terminationMessage*"]
  scheduling:
    nodeLabels: {katacontainers.io/kata-runtime: "true"} # as kata-deploy labels its nodes
