{{- if (.Values.networkPolicy).enabled }}
{{- $ports := list }}
{{- range .Values.networkPolicy.apiServerPorts | default (list 443 6443) }}
{{- $ports = append $ports (dict "port" (int .)) }}
{{- end }}
{{- $metrics := dict "ports" (list (dict "port" "probes")) }}
{{- with .Values.networkPolicy.metricsFrom }}{{ $_ := set $metrics "from" . }}{{ end }}
{{- $anywhere := dict "egress" (list dict) }}
{{- $rules := dict "operator" (dict "ingress" (list $metrics) "egress" (list (dict "ports" $ports))) "installer" $anywhere "builder" $anywhere "probe" dict }}
{{- range $component, $allowed := $rules }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "shimwright.metadata" (list $ $component) | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  podSelector:
    {{- if eq $component "builder" }}
    matchExpressions: [{key: shimwright.dev/runtime, operator: Exists}]
    {{- else }}
    matchLabels: {{- include "shimwright.selector" (list $ $component) | nindent 6 }}
    {{- end }}
  policyTypes: [Ingress, Egress]
  {{- range $direction, $list := $allowed }}
  {{ $direction }}: {{ toJson $list }}
  {{- end }}
{{- end }}
{{- end }}
