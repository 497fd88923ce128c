{{- $probe := list . "probe" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shimwright.metadata" $probe | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
imagePullSecrets: {{ include "shimwright.pullSecrets" . }}
---
# Below the -10 under which the cluster autoscaler adds no node for a pod.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- include "shimwright.metadata" $probe | nindent 2 }}
value: -100
preemptionPolicy: Never
description: For the Pods that prove a container runtime on a node. They give way to every other pod.
{{- if include "shimwright.openshift" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "shimwright.metadata" $probe | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:nonroot-v2"}
subjects: [{kind: ServiceAccount, name: shimwright-probe, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
