{{- /* `helm upgrade --reuse-values` from a release without these values leaves them out. */ -}}
{{- $kata := .Values.kata | default dict -}}
{{- if $kata.nodeFeatureRule }}
---
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata: {{- include "shimwright.metadata" (list . "tee-keys") | nindent 2 }}
spec:
  rules:
    - name: snp
      matchFeatures: [{feature: cpu.security, matchExpressions: {sev.snp.enabled: {op: Exists}}}]
      labels: {amd.feature.node.kubernetes.io/snp: "true"}
      extendedResources: {sev-snp.amd.com/esids: "@cpu.security.sev.encrypted_state_ids"}
    - name: tdx
      matchFeatures: [{feature: cpu.security, matchExpressions: {tdx.enabled: {op: Exists}}}]
      labels: {intel.feature.node.kubernetes.io/tdx: "true"}
      extendedResources: {tdx.intel.com/keys: "@cpu.security.tdx.total_keys"}
{{- end }}
{{- if $kata.monitorImage }}
{{- $isOpenShift := include "shimwright.openshift" . }}
{{- $usualSocket := empty $isOpenShift | ternary "/run/containerd/containerd.sock" "/run/crio/crio.sock" }}
{{- $socket := .Values.installer.criSocket | default $usualSocket | trimPrefix "unix://" }}
{{- /* Its pods are not Shimwright's own, so they have none of the labels that those are found by. */}}
{{- $selector := dict "app.kubernetes.io/name" "kata-monitor" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (.Values.commonLabels | default dict) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shimwright.metadata" (list . "kata-monitor") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
{{- if $isOpenShift }}
---
# Only this constraint lets a pod mount the node's folders and leave SELinux's container type.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "shimwright.metadata" (list . "kata-monitor") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects: [{kind: ServiceAccount, name: shimwright-kata-monitor, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: shimwright-kata-monitor
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
  {{- with .Values.commonAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $labels (.Values.podLabels | default dict) | toJson }}
      annotations: {{ merge (dict "prometheus.io/scrape" "true") (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: shimwright-kata-monitor
      automountServiceAccountToken: false
      imagePullSecrets: {{ include "shimwright.pullSecrets" . }}
      nodeSelector: {katacontainers.io/kata-runtime: "true"}
      tolerations: [{operator: Exists}]
      containers:
        - name: kata-monitor
          image: {{ include "shimwright.inRegistry" (list . $kata.monitorImage) | quote }}
          command: [/usr/bin/kata-monitor]
          args: ["-listen-address=0.0.0.0:8090", {{ printf "-runtime-endpoint=%s" $socket | quote }}]
          ports: [{name: metrics, containerPort: 8090}]
          resources:
            requests: {cpu: 200m, memory: 300Mi}
            limits: {memory: 300Mi}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            # SELinux keeps an ordinary container from the daemon's socket and from the shims'.
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: cri, mountPath: {{ dir $socket | quote }}, readOnly: true}
            - {name: go-sandboxes, mountPath: /run/vc/sbs, readOnly: true}
            - {name: rust-sandboxes, mountPath: /run/kata, readOnly: true}
      volumes:
        # The socket is made anew at each restart of the daemon, so its folder is mounted.
        - name: cri
          hostPath: {path: {{ dir $socket | quote }}, type: Directory}
        - name: go-sandboxes
          hostPath: {path: /run/vc/sbs, type: DirectoryOrCreate}
        - name: rust-sandboxes
          hostPath: {path: /run/kata, type: DirectoryOrCreate}
{{- end }}
