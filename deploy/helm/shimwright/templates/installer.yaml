{{- $installer := list . "installer" -}}
{{ include "shimwright.account" $installer }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "shimwright.metadata" $installer | nindent 2 }}
rules:
  - apiGroups: [shimwright.dev]
    resources: [nodeinstallations]
    verbs: [list, watch]
  - apiGroups: [shimwright.dev]
    resources: [nodeinstallations/status]
    verbs: [patch]
  {{- if include "shimwright.openshift" . }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "shimwright.metadata" (list . "secrets") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
# The operator writes its rules: `get` for each Secret that a secretRef names.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "shimwright.metadata" (list . "secrets") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shimwright-secrets}
subjects: [{kind: ServiceAccount, name: shimwright-installer, namespace: {{ .Release.Namespace | quote }}}]
{{- $downloads := .Values.downloads }}
{{- $private := pick $downloads "proxy" "caBundle" }}
{{- $hasPrivate := or $downloads.proxy $downloads.caBundle }}
{{- if $hasPrivate }}
---
# A proxy's URL may hold a password.
apiVersion: v1
kind: Secret
metadata:
  {{- include "shimwright.metadata" $installer | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
data:
  {{- range $key, $value := $private }}
  {{ $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "shimwright.metadata" $installer | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ .Values.installer.maxUnavailable | default "10%" | toJson }}}
  selector:
    matchLabels: {{- include "shimwright.selector" $installer | nindent 6 }}
  template:
    {{- $own := $hasPrivate | empty | ternary dict (dict "shimwright.dev/downloads" (toJson $private | sha256sum)) }}
    metadata: {{- include "shimwright.podMetadata" (list . $own "installer") | nindent 6 }}
    spec:
      {{- include "shimwright.pod" $installer | nindent 6 }}
      # The operator puts this label on the nodes that have work, and takes it off last.
      nodeSelector: {shimwright.dev/installer: "true"}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      tolerations: [{operator: Exists}]
      # To find containerd's process from its socket.
      hostPID: true
      # A change that is under way is finished first. One that takes longer is undone by the node.
      terminationGracePeriodSeconds: 180
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        {{- if $downloads.caBundle }}
        - name: authorities
          secret:
            secretName: shimwright-installer
            items: [{key: caBundle, path: ca.crt}]
        {{- end }}
      containers:
        - {{- include "shimwright.container" $installer | nindent 10 }}
          args:
            - agent
            - --host-root=/host
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- range $value, $flag := dict "installRoot" "install-root" "criSocket" "cri-socket" "runtimeConfig" "runtime-config" "service" "service" }}
            {{- with get $.Values.installer $value }}
            - {{ printf "--%s=%s" $flag . | replace "$" "$$" | quote }}
            {{- end }}
            {{- end }}
            {{- range $value, $flag := dict "noProxy" "no-proxy" "registryMirrors" "registry-mirror" "plainHttpRegistries" "plain-http-registry" }}
            {{- range get $downloads $value }}
            - {{ printf "--%s=%s" $flag . | replace "$" "$$" | quote }}
            {{- end }}
            {{- end }}
            {{- if $downloads.caBundle }}
            - --ca-bundle=/authorities/ca.crt
            {{- end }}
          env:
            {{- if $downloads.proxy }}
            - name: SHIMWRIGHT_PROXY
              valueFrom: {secretKeyRef: {name: shimwright-installer, key: proxy}}
            {{- end }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            {{- if $downloads.caBundle }}
            - {name: authorities, mountPath: /authorities, readOnly: true}
            {{- end }}
---
# GKE admits pods of a critical priority only to a namespace that has a quota for them. It is
# made everywhere, since `helm template` cannot tell where its output goes.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "shimwright.metadata" $installer | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
