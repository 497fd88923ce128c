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
    verbs: [list, watch] # only its own, those that holdForPods selects, and those of a node that is to lose a label, or be drained or repaired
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
    verbs: [list, watch, create, delete] # builds of kernel modules, and runtimes' own jobs
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete] # probes, and its own pods on a runtime's node
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch] # why a probe does not start
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [shimwright-secrets]
    verbs: [list, watch, update, escalate] # escalate: it grants reads that it does not have itself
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
    metadata: {{- include "shimwright.podMetadata" (list . dict "operator") | nindent 6 }}
    spec:
      {{- include "shimwright.pod" $operator | nindent 6 }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      {{- $tolerations := .Values.operator.tolerations | default list }}
      {{- range concat (list "shimwright.dev/startup" "startup-taint.cluster-autoscaler.kubernetes.io/shimwright" "startup-taint.cluster-autoscaler.kubernetes.io/kata") (.Values.operator.startupTaints | default list) | uniq }}
      {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
      {{- end }}
      {{- $tolerations = append $tolerations (dict "key" "shimwright.dev/unavailable" "operator" "Exists" "effect" "NoSchedule") }}
      {{- with .Values.operator.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      {{- $tolerations = append $tolerations (dict "key" "node-role.kubernetes.io/control-plane" "operator" "Exists" "effect" "NoSchedule") }}
      {{- if include "shimwright.openshift" . }}
      {{- $tolerations = append $tolerations (dict "key" "node-role.kubernetes.io/master" "operator" "Exists" "effect" "NoSchedule") }}
      {{- end }}
      affinity:
        nodeAffinity:
          {{- with .Values.image.architectures }}
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: kubernetes.io/arch, operator: In, values: {{ toJson . }}}]
          {{- end }}
          # Its token is root on every node, so it keeps off those that run sandboxes. A node may
          # also lack the label because the image is not for it, or it is no real node.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: shimwright.dev/installer, operator: DoesNotExist}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
                  - {key: kubernetes.io/arch, operator: In, values: {{ .Values.image.architectures | default (list "amd64") | toJson }}}
      {{- end }}
      tolerations: {{ toJson $tolerations }}
      {{- with .Values.operator.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- else }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          # At 1, the scheduler would value a node of its own as highly as one with no sandboxes.
          maxSkew: 3
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "shimwright.selector" $operator | nindent 14 }}
      {{- end }}
      containers:
        - {{- include "shimwright.container" $operator | nindent 10 }}
          args:
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - {{ printf "--builder-image=%s" (include "shimwright.builderImage" .) | quote }}
            - {{ printf "--probe-image=%s" (include "shimwright.image" .) | quote }}
            - --secret-role=shimwright-secrets
            {{- with .Values.image.architectures }}
            - --architectures={{ join "," . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
