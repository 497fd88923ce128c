{{- $jobs := list . "jobs" -}}
# The Jobs of a NodeRuntime's own `jobs`, which `shimwright-builds` leaves to this policy.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "shimwright.metadata" $jobs | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [jobs]
    objectSelector:
      matchExpressions: [{key: shimwright.dev/job-of, operator: Exists}]
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:shimwright-operator'
  variables:
    - {name: pod, expression: object.spec.template.spec}
  validations:
    - expression: >-
        !(variables.pod.?serviceAccountName.orValue('') in ['shimwright-operator', 'shimwright-installer'])
      message: a runtime's job may not run as Shimwright's operator or installer; give it a ServiceAccount of its own
      reason: Forbidden
    - expression: >-
        !variables.pod.?hostNetwork.orValue(false) && !variables.pod.?hostPID.orValue(false)
        && !variables.pod.?hostIPC.orValue(false) && !has(variables.pod.nodeName)
        && !has(variables.pod.volumes) && !has(variables.pod.initContainers)
        && variables.pod.containers.all(container,
          container.?env.orValue([]).all(variable, !has(variable.valueFrom))
          && container.?envFrom.orValue([]).all(source,
            !source.?secretRef.?name.orValue('').startsWith('sh.helm.release.')
            && !(source.?secretRef.?name.orValue('') in ['shimwright-builder', 'shimwright-installer'])))
      message: a runtime's job gets no volume, none of Helm's or the chart's Secrets, and no namespace of the node's; check its secretRef, and exempt it from webhooks that add these
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "shimwright.metadata" $jobs | nindent 2 }}
spec:
  policyName: shimwright-jobs
  validationActions: [Deny]
