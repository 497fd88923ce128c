{{- $builder := list . "builder" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shimwright.metadata" $builder | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
imagePullSecrets: {{ include "shimwright.pullSecrets" . }}
---
{{- $downloads := .Values.downloads }}
{{- $registries := dict }}
{{- range $downloads.plainHttpRegistries }}
{{- $host := trimPrefix "http://" . | trimSuffix "/" }}
{{- $_ := set $registries $host (dict "location" $host "insecure" true) }}
{{- end }}
{{- $plain := keys $registries }}
{{- range $downloads.registryMirrors }}
{{- $pair := replace "https://" "" . | replace "/=" "=" | trimSuffix "/" | nospace | splitn "=" 2 }}
{{- $registry := get $registries $pair._0 | default (dict "location" $pair._0) }}
{{- $mirror := dict "location" $pair._1 "insecure" (has (splitList "/" $pair._1 | first) $plain) }}
{{- $_ := set $registries $pair._0 (set $registry "mirror" (append (get $registry "mirror" | default list) $mirror)) }}
{{- end }}
{{- $sorted := list }}
{{- range $registries }}{{ $sorted = append $sorted . }}{{ end }}
# `downloads`, as buildah takes it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "shimwright.metadata" $builder | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
data:
  registries.conf: {{ dict "unqualified-search-registries" (list "docker.io") "registry" $sorted | toToml | b64enc }}
  {{- range $key, $value := dict "ca.crt" $downloads.caBundle "proxy" $downloads.proxy "noProxy" (join "," $downloads.noProxy) }}
  {{- if $value }}
  {{ $key }}: {{ b64enc $value }}
  {{- end }}
  {{- end }}
{{- if include "shimwright.openshift" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "shimwright.metadata" $builder | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects: [{kind: ServiceAccount, name: shimwright-builder, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
