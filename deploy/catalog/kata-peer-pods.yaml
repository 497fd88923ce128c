# about: A cloud machine for each pod
# version: 4.4.0
# Peer pods: each pod is a virtual machine of your cloud, so the nodes need no KVM.
# Guide: docs/guides/runtimes/kata-peer-pods.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata-peer-pods}
spec:
  version: "4.4.0"
  nodeSelector:
    matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, ppc64le, s390x]}]
  requires: {containerd: ">=1.7"}
  debug: false # turns on the shim's logs
  artifacts:
    - image: &payload quay.io/kata-containers/kata-deploy:4.4.0 # the tag is resolved once, for all nodes
      kataShims: [remote]
      from: opt/kata
    - {image: *payload, from: opt/kata-artifacts/nydus-snapshotter, to: nydus}
  files:
    - {path: etc/remote/configuration.toml, copyFrom: share/defaults/kata-containers/configuration-remote.toml}
    - path: etc/remote/config.d/20-node.toml
      content: |
        hypervisor.remote.enable_debug = $(debug)
        runtime.enable_debug = $(debug)
        runtime.kubelet_root_dir = "$(kubeletRoot)"
    # Guest pull: the snapshotter fetches nothing, and hands the image's name to the guest.
    - path: nydus/config.toml
      content: |
        version = 1
        root = "/var/lib/nydus-peer-pods"
        address = "/run/nydus-peer-pods/grpc.sock"
        daemon_mode = "none"
        daemon.fs_driver = "proxy"
        snapshot.enable_kata_volume = true
        snapshot.nydus_overlayfs_path = "$(root)/nydus/nydus-overlayfs"
  snapshotters:
    - name: nydus-peer-pods
      command: [nydus/containerd-nydus-grpc, --config, $(root)/nydus/config.toml, --log-to-stdout]
      socket: /run/nydus-peer-pods/grpc.sock
      dataDirectory: /var/lib/nydus-peer-pods
  classes:
    - name: kata-remote
      shim: {path: bin/containerd-shim-kata-v2, type: io.containerd.kata.v2}
      configFile: etc/remote/configuration.toml
      # Each pod takes one of the machines that the cloud API adaptor allows its node.
      overhead: {cpu: 250m, memory: 120Mi, kata.peerpods.io/vm: "1"}
      privilegedWithoutHostDevices: true
      containerd:
        snapshotter: nydus-peer-pods
        podAnnotations: ["io.katacontainers.*"]
        containerAnnotations: ["io.kubernetes.container.terminationMessage*"]
      crio:
        options: {runtime_pull_image: true}
        allowedAnnotations: [io.kubernetes.cri-o.Devices]
      # A probe would need the adaptor, which comes later, and would rent a machine.
      verify: Handler
  scheduling:
    nodeLabels: {node.kubernetes.io/worker: ""} # the adaptor's DaemonSet selects this
