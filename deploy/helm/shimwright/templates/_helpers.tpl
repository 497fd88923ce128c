{{- define "shimwright.image" -}}
{{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{/* Each of the rest takes a list: the root context, and a component such as "operator". */}}

{{- define "shimwright.selector" -}}
app.kubernetes.io/name: shimwright
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "shimwright.labels" -}}
{{- $ := first . -}}
{{ include "shimwright.selector" . }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{/* Names are fixed, so Helm refuses a second release: two would fight over the nodes. */}}
{{- define "shimwright.metadata" -}}
name: shimwright-{{ last . }}
labels: {{- include "shimwright.labels" . | nindent 2 }}
{{- end }}

{{- define "shimwright.account" -}}
{{- $ := first . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shimwright.metadata" . | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "shimwright.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shimwright-{{ last . }}}
subjects:
  - kind: ServiceAccount
    name: shimwright-{{ last . }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}

{{/* Gives the account the Role of its name. */}}
{{- define "shimwright.binding" -}}
{{- $ := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "shimwright.metadata" . | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shimwright-{{ last . }}}
subjects:
  - kind: ServiceAccount
    name: shimwright-{{ last . }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}

{{- define "shimwright.pod" -}}
{{- $ := first . -}}
serviceAccountName: shimwright-{{ last . }}
enableServiceLinks: false
{{- with $.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with (get $.Values (last .)).priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "shimwright.container" -}}
{{- $ := first . -}}
name: {{ last . }}
image: {{ include "shimwright.image" $ | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
command: [shimwright-{{ last . }}]
resources: {{ toJson (get $.Values (last .)).resources }}
terminationMessagePolicy: FallbackToLogsOnError
ports:
  - {name: probes, containerPort: 8081}
readinessProbe:
  httpGet: {path: /readyz, port: probes}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: probes}
  timeoutSeconds: 10
  periodSeconds: 20
  failureThreshold: 6
{{- end }}
