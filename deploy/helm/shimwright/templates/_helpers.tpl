{{/* `helm upgrade --reuse-values` brings no value that is newer than the installed chart, so each of
those has its default in the templates too. */}}

{{/* Takes a list: the root context, and an image's name. */}}
{{- define "shimwright.inRegistry" -}}
{{- with ((first .).Values.global).imageRegistry -}}
{{ trimSuffix "/" . }}/{{ regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" (last $) "" }}
{{- else -}}
{{ last . }}
{{- end -}}
{{- end }}

{{- define "shimwright.image" -}}
{{- $name := printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
{{ include "shimwright.inRegistry" (list . $name) }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "shimwright.builderImage" -}}
{{ include "shimwright.inRegistry" (list . .Values.builder.image) }}
{{- end }}

{{/* As JSON. Parent charts write a global one as a name, or as an object that has one. */}}
{{- define "shimwright.pullSecrets" -}}
{{- $all := list -}}
{{- range concat (.Values.imagePullSecrets | default list) ((.Values.global).imagePullSecrets | default list) -}}
{{- $all = append $all (kindIs "string" . | ternary (dict "name" .) .) -}}
{{- end -}}
{{ uniq $all | toJson }}
{{- end }}

{{/* Empty unless the cluster is OpenShift. */}}
{{- define "shimwright.openshift" -}}
{{- if or .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end -}}
{{- end }}

{{/* Each of the rest takes a list: the root context, and a component such as "operator". */}}

{{- define "shimwright.selector" -}}
app.kubernetes.io/name: shimwright
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The user's labels never replace one of these, which selectors and the command go by. */}}
{{- define "shimwright.labels" -}}
{{- $ := first . -}}
{{- $own := include "shimwright.selector" . | fromYaml -}}
{{- $release := dict "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/version" $.Chart.AppVersion "app.kubernetes.io/managed-by" $.Release.Service -}}
{{ merge $own $release ($.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* A third item of the list, before the component, has annotations of the chart's own. */}}
{{- define "shimwright.podMetadata" -}}
{{- $ := first . -}}
{{- $values := get $.Values (last .) -}}
labels: {{ merge (include "shimwright.labels" . | fromYaml) ($values.podLabels | default dict) ($.Values.podLabels | default dict) | toJson }}
{{- with merge (dict) (index . 1) ($values.podAnnotations | default dict) ($.Values.podAnnotations | default dict) }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Names are fixed, so Helm refuses a second release: two would fight over the nodes. */}}
{{- define "shimwright.metadata" -}}
name: shimwright-{{ last . }}
labels: {{- include "shimwright.labels" . | nindent 2 }}
{{- with (first .).Values.commonAnnotations }}
annotations: {{ toJson . }}
{{- end }}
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
imagePullSecrets: {{ include "shimwright.pullSecrets" $ }}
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
