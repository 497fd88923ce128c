{{- $operator := list . "operator" -}}
{{- $labels := merge (include "shimwright.labels" $operator | fromYaml) .Values.metrics.labels -}}
{{- if .Values.metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shimwright
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "shimwright.selector" $operator | nindent 6 }}
  podMetricsEndpoints: [{port: probes}]
{{- end }}
{{- if .Values.metrics.alerts }}
{{- /* The file is no template, since Prometheus has the same braces. */}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: shimwright
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "$(namespace)" .Release.Namespace | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shimwright-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (dict) $labels (dict "grafana_dashboard" "1") | toJson }}
data:
  shimwright.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
