{{- $accounts := printf "system:serviceaccount:%s:shimwright" .Release.Namespace -}}
# RBAC cannot say "its own node's", so a node that is taken over could speak for all.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "shimwright.metadata" (list . "installer") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [shimwright.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [nodeinstallations/status]
  matchConditions:
    - name: installer
      expression: request.userInfo.username == '{{ $accounts }}-installer'
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') == request.name
      message: an installer may report only on its own node
      reason: Forbidden
---
# A NodeInstallation's spec is root on its node, and is outside of every budget.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "shimwright.metadata" (list . "operator") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [shimwright.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nodeinstallations]
  validations:
    - expression: >-
        request.userInfo.username == '{{ $accounts }}-operator'
        || oldObject != null && dyn(object.spec) == dyn(oldObject.spec)
      message: only the Shimwright operator may write a NodeInstallation's spec; edit the NodeRuntime
      reason: Forbidden
{{- range list "installer" "operator" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "shimwright.metadata" (list $ .) | nindent 2 }}
spec:
  policyName: shimwright-{{ . }}
  validationActions: [Deny]
{{- end }}
