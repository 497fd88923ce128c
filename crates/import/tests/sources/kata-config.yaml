apiVersion: v1
kind: List
items:
  - apiVersion: kataconfiguration.openshift.io/v1
    kind: KataConfig
    metadata: {name: sandboxed.example}
    spec:
      kataConfigPoolSelector:
        matchExpressions: [{key: pool, operator: In, values: [vm]}]
      checkNodeEligibility: true
      enablePeerPods: true
      logLevel: warn
