# about: AMD Onload, through LD_PRELOAD
# version: 8.2.0
# AMD Onload. A container that requests `amd.com/onload: 1` is accelerated through LD_PRELOAD.
# For the `onload` command instead, see onload-wrapper.yaml. Apply only one of the two.
# Guide: docs/guides/runtimes/onload.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: onload}
spec:
  version: "8.2.0"
  nodeSelector:
    matchLabels:
      feature.node.kubernetes.io/pci-1924.present: "true" # Solarflare's vendor ID
  artifacts:
    - image: docker.io/onload/onload-user:8.2.0
      from: opt/onload
  kernelModules:
    mappings:
      - regexp: ".*"
        # Your own registry. The modules must be of the same version as the image above.
        image: registry.example.com/onload-module:8.2.0-$(kernel)-$(arch)
        # build: {dockerfileConfigMap: onload-module}
        load:
          # Onload needs its own driver. The NIC is down for a moment while that is swapped in.
          - {name: sfc, replaceInTree: true}
          - name: onload
            parameters:
              cplane_server_path: $(root)/sbin/onload_cp_server
              cplane_server_params: -K # log to the kernel's log
  devicePlugin:
    resource: amd.com/onload
    count: 100
    devices: [/dev/onload, /dev/onload_epoll, /dev/sfc_char]
    mounts:
      - {path: "usr/lib64/libonload*.so*", containerPath: /opt/onload/usr/lib64}
    env:
      LD_PRELOAD: /opt/onload/usr/lib64/libonload.so
