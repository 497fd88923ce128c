apiVersion: onload.amd.com/v1alpha1
kind: Onload
metadata: {name: preload, namespace: fast}
spec:
  selector: {node-role.kubernetes.io/worker: ""}
  serviceAccountName: onload
  onload:
    version: 8.2.0
    userImage: docker.io/onload/onload-user:8.2.0
    kernelMappings: [{regexp: '^5\.', kernelModuleImage: "example.com/modules:8-${KERNEL_FULL_VERSION}"}]
---
apiVersion: onload.amd.com/v1alpha1
kind: Onload
metadata: {name: wrapper}
spec:
  onload:
    userImage: docker.io/onload/onload-user:8.2.0
    controlPlane: {parameters: [-K, --fwd-max=2048]}
    kernelMappings:
      - regexp: .*
        kernelModuleImage: example.com/modules:8
        sfc: {}
        build:
          dockerfileConfigMap: {name: dockerfile}
          buildArgs: [{name: ONLOAD_VERSION, value: 8.2.0}]
  devicePlugin: {setPreload: false, mountOnload: true, maxPodsPerNode: 8, baseMountPath: /, libMounthPath: /lib/}
