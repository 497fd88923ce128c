# docs/reference/chart.md says what each of these means.
image:
  # Where you pushed the archive that `cargo xtask image` wrote.
  repository: shimwright
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  architectures: []

imagePullSecrets: []

commonLabels: {}
commonAnnotations: {}
podLabels: {}
podAnnotations: {}

logLevel: info
logFormat: text

operator:
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  startupTaints: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

installer:
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 512Mi}
  priorityClassName: system-node-critical
  maxUnavailable: 10%
  podLabels: {}
  podAnnotations: {}
  installRoot: ""
  criSocket: ""
  runtimeConfig: ""
  service: ""

builder:
  image: quay.io/buildah/stable:v1.43.5

downloads:
  proxy: ""
  noProxy: []
  caBundle: ""
  registryMirrors: []
  plainHttpRegistries: []

networkPolicy:
  enabled: false
  apiServerPorts: [443, 6443]
  metricsFrom: []

openshift: false

kata:
  nodeFeatureRule: false
  monitorImage: ""

metrics:
  podMonitor: false
  alerts: false
  dashboard: false
  labels: {}
