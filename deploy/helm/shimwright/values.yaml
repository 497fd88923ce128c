image:
  # Where you pushed the archive that `cargo xtask image` wrote.
  repository: shimwright
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# Secrets for pulling that image, the builder's and those of probes: [{name: regcred}]
imagePullSecrets: []

# error, warn, info, debug or trace
logLevel: info
# text or json
logFormat: text

operator:
  replicas: 2
  # The request covers 5,000 nodes with three runtimes, as docs/performance.md measures.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: ""

installer:
  # The request covers it at rest. The limit covers a change, with the largest xz dictionary and the
  # throwaway containerd that rehearses a config.
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 512Mi}
  # A change must not lose its installer to an eviction.
  priorityClassName: system-node-critical
  # Each node's own is found where these are empty. One that is set holds for all nodes.
  # The directory for runtimes' files.
  installRoot: ""
  criSocket: ""
  # The config file that containerd or CRI-O loads.
  runtimeConfig: ""
  # The systemd or OpenRC service that restarts it.
  service: ""

builder:
  # Builds the images of kernel modules. It needs `buildah` on its PATH.
  image: quay.io/buildah/stable:v1.43.5

# How installers and builds reach the servers and registries that artifacts come from.
downloads:
  # For http and https: http://user:password@proxy.example.com:3128
  proxy: ""
  # Hosts, domains and CIDR ranges that are reached without it.
  noProxy: []
  # More authorities to trust, as PEM: --set-file downloads.caBundle=ca.crt
  caBundle: ""
  # Copies that are tried first, in order: ["quay.io=mirror.example.com/quay"]
  registryMirrors: []
  # Registries and mirrors to speak to without TLS: ["registry.example.com:5000"]
  plainHttpRegistries: []

# Lets the installer and builds use OpenShift's `privileged` security context constraint.
openshift: false

metrics:
  # These two need the Prometheus Operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
  # More labels for those three, by which Prometheus or Grafana selects them.
  labels: {}
