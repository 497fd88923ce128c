# about: NVIDIA's GPUs in containers
# version: 1.20.0
# NVIDIA's container runtime, for nodes that have a GPU and its driver.
# Guide: docs/guides/runtimes/nvidia.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: nvidia}
spec:
  version: "1.20.0"
  requires:
    pciVendors: ["10de"]
    devices: [/sys/module/nvidia] # the driver is loaded
  artifacts:
    - image: nvcr.io/nvidia/k8s/container-toolkit:v1.20.0
      digest: sha256:f8c647d581f7c8b178efdb7e6c94f5fb6eb12ebc05e2157fa314d327560fcb7a
      from: artifacts/rpm/usr/bin
      to: bin
    - image: nvcr.io/nvidia/k8s/container-toolkit:v1.20.0
      digest: sha256:f8c647d581f7c8b178efdb7e6c94f5fb6eb12ebc05e2157fa314d327560fcb7a
      from: artifacts/rpm/usr/lib64
      to: lib64
  files:
    - path: config.toml
      content: |
        [nvidia-container-cli]
        path = "$(root)/bin/nvidia-container-cli"
        # For a driver that runs in a pod: "/run/nvidia/driver" and "@/run/nvidia/driver/sbin/ldconfig".
        root = "/"
        ldconfig = "@/sbin/ldconfig"
        [nvidia-container-runtime]
        runtimes = ["runc", "crun"]
        [nvidia-container-runtime-hook]
        path = "$(root)/bin/nvidia-container-runtime-hook"
        [nvidia-ctk]
        path = "$(root)/bin/nvidia-ctk"
  classes:
    - name: nvidia
      ociRuntime: {path: bin/nvidia-container-runtime}
      path: [bin]
      env:
        NVIDIA_CTK_CONFIG_FILE_PATH: $(root)/config.toml
        LD_LIBRARY_PATH: $(root)/lib64
      containerd: {containerAnnotations: ["cdi.k8s.io/*"]}
    - name: nvidia-cdi
      ociRuntime: {path: bin/nvidia-container-runtime.cdi}
      path: [bin]
      env:
        NVIDIA_CTK_CONFIG_FILE_PATH: $(root)/config.toml
        LD_LIBRARY_PATH: $(root)/lib64
      containerd: {containerAnnotations: ["cdi.k8s.io/*"]}
    - name: nvidia-legacy
      ociRuntime: {path: bin/nvidia-container-runtime.legacy}
      path: [bin]
      env:
        NVIDIA_CTK_CONFIG_FILE_PATH: $(root)/config.toml
        LD_LIBRARY_PATH: $(root)/lib64
      containerd: {containerAnnotations: ["cdi.k8s.io/*"]}
