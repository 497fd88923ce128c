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
---
# These labels bring a node the installer's token, and the pods of a class.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "shimwright.metadata" (list . "kubelets") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: kubelet
      expression: request.userInfo.username.startsWith('system:node:')
  validations:
    {{- range list "labels" "annotations" }}
    - expression: >-
        !has(object.metadata.{{ . }}) || object.metadata.{{ . }}.all(key,
          !key.startsWith('class.shimwright.dev/')
          && !key.matches('^shimwright[.]dev/(installer|closed|cordoned|labels|protected)$')
          || oldObject != null && oldObject.metadata.?{{ . }}[?key] == object.metadata.?{{ . }}[?key])
      message: only Shimwright sets its own {{ . }} on a Node; take them out of the kubelet's flags and the node pool
      reason: Forbidden
    {{- end }}
---
# RBAC gives the operator all of a Node, or none of it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "shimwright.metadata" (list . "node-patches") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    - name: operator
      expression: request.userInfo.username == '{{ $accounts }}-operator'
  variables:
    {{- range $side, $node := dict "new" "object" "old" "oldObject" }}
    - {name: {{ $side }}Labels, expression: "{{ $node }}.metadata.?labels.orValue({})"}
    - {name: {{ $side }}Annotations, expression: "{{ $node }}.metadata.?annotations.orValue({})"}
    - {name: {{ $side }}Taints, expression: "{{ $node }}.?spec.?taints.orValue([])"}
    - {name: {{ $side }}NodeLabels, expression: "string({{ $node }}.metadata.?annotations[?'shimwright.dev/labels'].orValue('')).split(',')"}
    {{- end }}
    {{- range list "Labels" "Annotations" }}
    - name: changed{{ . }}
      expression: >-
        variables.new{{ . }}.filter(key, !(key in variables.old{{ . }}) || variables.old{{ . }}[key] != variables.new{{ . }}[key])
        + variables.old{{ . }}.filter(key, !(key in variables.new{{ . }}))
    {{- end }}
  validations:
    - expression: >-
        variables.changedLabels.all(key, key.startsWith('shimwright.dev/') || key.startsWith('class.shimwright.dev/')
          || key in variables.oldNodeLabels || key in variables.newNodeLabels)
        && variables.newNodeLabels.all(key, key in variables.oldNodeLabels || !(key in variables.oldLabels))
      message: the Shimwright operator may not change a label that someone else has set
      reason: Forbidden
    - expression: >-
        variables.changedAnnotations.all(key, key.startsWith('shimwright.dev/')
          || key in ['karpenter.sh/do-not-disrupt', 'cluster-autoscaler.kubernetes.io/scale-down-disabled'])
      message: the Shimwright operator may change only its own annotations, and those that keep an autoscaler away
      reason: Forbidden
    - expression: >-
        variables.newTaints.all(taint, taint in variables.oldTaints
          || taint.key == 'shimwright.dev/unavailable' && taint.effect != 'NoExecute')
        && variables.oldTaints.all(taint, taint in variables.newTaints
          || !taint.key.startsWith('node.kubernetes.io/') && taint.key != 'node-role.kubernetes.io/control-plane')
      message: the Shimwright operator may add only its own taint, and lift none of Kubernetes' own
      reason: Forbidden
    - expression: >-
        !oldObject.?spec.?unschedulable.orValue(false) || object.?spec.?unschedulable.orValue(false)
        || 'shimwright.dev/cordoned' in variables.oldAnnotations
      message: the Shimwright operator may not uncordon a node that someone else has cordoned
      reason: Forbidden
    - expression: >-
        object.?spec.?podCIDRs == oldObject.?spec.?podCIDRs && object.?spec.?providerID == oldObject.?spec.?providerID
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      message: the Shimwright operator may change only labels, annotations, taints and the cordon
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "shimwright.metadata" (list . "builds") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [jobs]
    objectSelector: # `shimwright-jobs` has the others
      matchExpressions: [{key: shimwright.dev/job-of, operator: DoesNotExist}]
  matchConditions:
    - name: operator
      expression: request.userInfo.username == '{{ $accounts }}-operator'
  variables:
    - {name: pod, expression: object.spec.template.spec}
    - {name: containers, expression: "variables.pod.containers + variables.pod.?initContainers.orValue([])"}
  validations:
    - expression: >-
        variables.containers.all(container, (container.image == {{ include "shimwright.builderImage" . | quote }}
            && container.?command.orValue([]) == ['buildah']
          || container.image == {{ include "shimwright.image" . | quote }}
            && container.?command.orValue([]) == ['/usr/bin/shimwright-operator', 'module-image']
            && !container.?securityContext.?privileged.orValue(false) && !container.?securityContext.?capabilities.hasValue())
          && !has(container.envFrom) && !has(container.lifecycle)
          && !has(container.startupProbe) && !has(container.readinessProbe) && !has(container.livenessProbe))
      message: the Shimwright operator's Jobs may run only buildah, from the chart's builder.image, and Shimwright's own module-image without privileges
      reason: Forbidden
    - expression: >-
        !variables.pod.?hostNetwork.orValue(false) && !variables.pod.?hostPID.orValue(false)
        && !variables.pod.?hostIPC.orValue(false) && !has(variables.pod.nodeName)
        && !variables.pod.?automountServiceAccountToken.orValue(true)
        && variables.pod.?volumes.orValue([]).all(volume, has(volume.emptyDir) || has(volume.configMap)
          || has(volume.downwardAPI) && volume.name == 'own-dockerfile'
          || has(volume.secret) && !volume.secret.secretName.startsWith('sh.helm.release.'))
        && variables.containers.all(container, container.?env.orValue([]).all(variable,
          variable.?valueFrom.?secretKeyRef.?name.orValue('shimwright-builder') == 'shimwright-builder'))
      message: the Shimwright operator's Jobs get no token, none of Helm's Secrets, and no path or namespace of the node's
      reason: Forbidden
---
# `escalate` would let the operator put anything in the installers' Role.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "shimwright.metadata" (list . "secrets") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [roles]
  matchConditions:
    - name: operator
      expression: request.userInfo.username == '{{ $accounts }}-operator'
  validations:
    - expression: >-
        !has(object.rules) || object.rules == null || object.rules.all(rule,
          rule.apiGroups == [''] && rule.resources == ['secrets'] && rule.verbs == ['get']
          && has(rule.resourceNames) && rule.resourceNames.all(name, !name.startsWith('sh.helm.release.')))
      message: installers may be allowed only to get Secrets by name, and none of Helm's; check each secretRef of the NodeRuntimes
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "shimwright.metadata" (list . "warnings") | nindent 2 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [shimwright.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [noderuntimes]
  matchConditions:
    - name: edit
      expression: oldObject == null || dyn(object.spec) != dyn(oldObject.spec)
  validations:
    - expression: object.spec.?artifacts.orValue([]).all(artifact, !artifact.?url.orValue('').contains('?'))
      message: a url has a query, which every node can read; if it is a secret, use secretRef
    - expression: >-
        object.spec.?kernelModules.?mappings.orValue([]).all(mapping,
          !has(mapping.build) || !has(mapping.secretRef) || has(mapping.build.pushSecretRef))
      message: a build does not push with secretRef, which nodes read, so it will not start; set build.pushSecretRef, and make secretRef read-only
{{- range list "installer" "operator" "kubelets" "node-patches" "builds" "secrets" "warnings" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "shimwright.metadata" (list $ .) | nindent 2 }}
spec:
  policyName: shimwright-{{ . }}
  validationActions: [{{ eq . "warnings" | ternary "Warn" "Deny" }}]
{{- end }}
