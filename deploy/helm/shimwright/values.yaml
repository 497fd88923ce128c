image:
  # Where you pushed the archive that `cargo xtask image` wrote.
  repository: shimwright
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# Secrets for pulling that image: [{name: regcred}]
imagePullSecrets: []

# error, warn, info, debug or trace
logLevel: info

operator:
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 1Gi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: ""

installer:
  # The limit also covers the throwaway containerd that rehearses a config.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}
  # A change must not lose its installer to an eviction.
  priorityClassName: system-node-critical
  # The directory on each node for runtimes' files. It must allow programs to run.
  installRoot: /opt/shimwright
  # The CRI socket on each node. Empty means the installer finds it.
  criSocket: ""
