# about: Lazy pulling of eStargz images
# version: 0.18.2
# The stargz snapshotter, as the default for every new pod on the node.
# Guide: docs/guides/runtimes/stargz.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: stargz}
spec:
  version: "0.18.2"
  requires: {devices: [/dev/fuse]}
  artifacts:
    - arch: amd64
      url: https://github.com/containerd/stargz-snapshotter/releases/download/v0.18.2/stargz-snapshotter-v0.18.2-linux-amd64.tar.gz
      digest: sha256:515a3c3af0012f192ace31fb79e910597977c77227e976680aeaaef6e9ae50a9
    - arch: arm64
      url: https://github.com/containerd/stargz-snapshotter/releases/download/v0.18.2/stargz-snapshotter-v0.18.2-linux-arm64.tar.gz
      digest: sha256:97719faad48fb55c92a49abb9f12f9890dcd0d2da7215c4c21581f135b95abc9
  files:
    - path: config.toml
      content: |
        # A process of its own serves the mounts, so that pods live through a restart of the snapshotter.
        [fuse_manager]
        enable = true
        path = "$(root)/stargz-fuse-manager"
  snapshotters:
    - name: stargz
      command:
        - containerd-stargz-grpc
        - --address=/run/containerd-stargz-grpc/containerd-stargz-grpc.sock
        - --config=$(root)/config.toml
        - --root=/var/lib/containerd-stargz-grpc
      socket: /run/containerd-stargz-grpc/containerd-stargz-grpc.sock
      dataDirectory: /var/lib/containerd-stargz-grpc
  containerd: {defaultSnapshotter: stargz}
  hooks:
    # The FUSE manager and its mounts outlive the snapshotter. By now no container uses them.
    postUninstall:
      command:
        - /bin/sh
        - -c
        - >-
          grep -o ' /var/lib/containerd-stargz-grpc/[^ ]*' /proc/mounts | xargs -r umount -l;
          systemctl kill shimwright-snapshotter-stargz.service || true
