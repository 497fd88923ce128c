apiVersion: runtime.spinkube.dev/v1alpha1
kind: Shim
metadata:
  name: spin-v2
  labels: {app.kubernetes.io/managed-by: kustomize}
spec:
  nodeSelector: {wasm: "true"}
  fetchStrategy:
    anonHttp: {location: "https://example.com/any.tar.gz"}
    platforms:
      - {os: linux, arch: x86_64, location: "https://example.com/x86.tar.gz", sha256: "1111111111111111111111111111111111111111111111111111111111111111"}
      - {os: linux, arch: aarch64, location: "https://example.com/arm.tar.gz", sha256: "2222222222222222222222222222222222222222222222222222222222222222"}
  containerdRuntimeOptions:
    SystemdCgroup: "false"
    Threads: "4"
    Home: '"/home/$(root)"'
    Bare: no quotes
  runtimeClass: {name: wasmtime-spin-v2, handler: spin-v2}
  rolloutStrategy: {type: recreate}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: bystander}
---
apiVersion: runtime.kwasm.sh/v1alpha1
kind: Shim
metadata: {name: lunatic-v1, uid: "1"}
spec:
  fetchStrategy:
    type: anonymousHttp
    anonHttp: {location: "https://example.com/lunatic.tar.gz"}
  runtimeOptions: {SystemdCgroup: "true"}
  runtimeClass: {name: lunatic, handler: lunatic}
  rolloutStrategy: {type: rolling, rolling: {maxUpdate: 5}}
status: {nodes: 3}
