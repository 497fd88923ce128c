# about: Lazy pulling of images with a SOCI index
# version: 0.15.0
# The SOCI snapshotter, as the default for every new pod on the node. `shimwright init` adds the digests.
# Guide: docs/guides/runtimes/soci.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: soci}
spec:
  version: "0.15.0"
  requires: {containerd: ">=1.7.16"}
  artifacts:
    - arch: amd64
      url: https://github.com/awslabs/soci-snapshotter/releases/download/v0.15.0/soci-snapshotter-0.15.0-linux-amd64-static.tar.gz
    - arch: arm64
      url: https://github.com/awslabs/soci-snapshotter/releases/download/v0.15.0/soci-snapshotter-0.15.0-linux-arm64-static.tar.gz
  files:
    - path: config.toml
      content: |
        # The snapshotter's own settings.
  snapshotters:
    - name: soci
      command:
        - soci-snapshotter-grpc
        - --address=/run/soci-snapshotter-grpc/soci-snapshotter-grpc.sock
        - --config=$(root)/config.toml
        - --root=/var/lib/soci-snapshotter-grpc
      socket: /run/soci-snapshotter-grpc/soci-snapshotter-grpc.sock
      dataDirectory: /var/lib/soci-snapshotter-grpc
  containerd: {defaultSnapshotter: soci}
