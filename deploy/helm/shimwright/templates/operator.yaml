{{- $operator := list . "operator" -}}
{{ include "shimwright.account" $operator }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "shimwright.metadata" $operator | nindent 2 }}
rules:
  - apiGroups: [shimwright.dev]
    resources: [noderuntimes]
    verbs: [list, watch, patch] # patch: its finalizer
  - apiGroups: [shimwright.dev]
    resources: [noderuntimes/status]
    verbs: [update]
  - apiGroups: [shimwright.dev]
    resources: [nodeinstallations]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch] # patch: its labels
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch, create, update, delete]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shimwright.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "shimwright.selector" $operator | nindent 6 }}
  template:
    metadata:
      labels: {{- include "shimwright.labels" $operator | nindent 8 }}
    spec:
      {{- include "shimwright.pod" $operator | nindent 6 }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      containers:
        - {{- include "shimwright.container" $operator | nindent 10 }}
          args:
            - --log-level={{ .Values.logLevel }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
