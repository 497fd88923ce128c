image: {tag: 4.4.0}
k8sDistribution: k3s
debug: true
nodeSelector: {kata: true}
startupTaints: ["example.com/kata:NoSchedule"]
updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
node-feature-discovery: {enabled: true}
shims:
  disableAll: true
  qemu-runtime-rs:
    enabled: true
    supportedArches: [amd64, arm64]
    allowedHypervisorAnnotations: [default_memory]
    dropIn: |
      runtime.note = "$(root) stays"
    runtimeClass: {overhead: {memory: 1Gi}}
    dropin: misspelt
  qemu-snp:
    enabled: true
    containerd: {forceGuestPull: true, snapshotter: ""}
    agent: {httpsProxy: "http://proxy.example.com"}
  fc: {containerd: {snapshotter: devmapper}}
defaultShim: {amd64: qemu-runtime-rs, ppc64le: qemu}
runtimeClasses: {createDefault: true}
customRuntimes:
  enabled: true
  runtimes:
    large:
      baseConfig: clh
      dropIn: hypervisor.clh.default_vcpus = 8
      runtimeClass: |
        kind: RuntimeClass
        metadata: {name: large}
        handler: kata-large
        scheduling: {nodeSelector: {katacontainers.io/kata-runtime: "true", size: large}}
