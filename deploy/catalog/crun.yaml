# about: A small OCI runtime
# version: 1.28
# crun, beside the node's own runtime. It takes the node's cgroup driver.
# Guide: docs/guides/runtimes/crun.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: crun}
spec:
  version: "1.28"
  artifacts:
    - arch: amd64
      url: https://github.com/containers/crun/releases/download/1.28/crun-1.28-linux-amd64
      digest: sha256:2aa6b7024a9c9f153895c0d11ae233d3758f54844011c3a039e3e89048d01d42
      to: crun
    - arch: arm64
      url: https://github.com/containers/crun/releases/download/1.28/crun-1.28-linux-arm64
      digest: sha256:cc1e8ec89aef1422e0741be196f9ed099e2e09d2f48f30f27cd44a22ef1f0342
      to: crun
  classes:
    - name: crun
      handler: shimwright-crun # CRI-O and k3s have a handler `crun` of their own
      ociRuntime: {path: crun}
