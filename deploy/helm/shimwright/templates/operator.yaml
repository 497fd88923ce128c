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
    verbs: [list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch] # patch: its labels, taints and cordons
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch] # only its own, and those of a node that is to lose a label, or be drained or repaired
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "shimwright.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [shimwright-operator]
    verbs: [get, update]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch, create, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete] # builds of kernel modules
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete] # probes
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch] # why a probe does not start
---
{{ include "shimwright.binding" $operator }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "shimwright.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "shimwright.selector" $operator | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shimwright.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "shimwright.selector" $operator | nindent 6 }}
  template:
    metadata:
      labels: {{- include "shimwright.labels" $operator | nindent 8 }}
    spec:
      {{- include "shimwright.pod" $operator | nindent 6 }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "shimwright.selector" $operator | nindent 14 }}
      containers:
        - {{- include "shimwright.container" $operator | nindent 10 }}
          args:
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - {{ printf "--builder-image=%s" .Values.builder.image | quote }}
            - {{ printf "--probe-image=%s" (include "shimwright.image" .) | quote }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
