{{- /* The right to write the beacons. RBAC can limit only their name, so an admission policy limits their content. */}}
{{- if and (include "rollcall.deployed" .) .Values.istio.enabled (not .Values.istio.readOnly) }}
{{- $name := include "rollcall.name" . }}
{{- $server := dict "root" . "account" "server" }}
{{- $inRoot := compact (list "telemetries" (and .Values.istio.ambient "authorizationpolicies")) }}
{{- include "rollcall.grant" (merge (dict "role" "beacon" "namespace" (include "rollcall.meshRootNamespace" .) "rules" (include "rollcall.beaconRules" (list $inRoot "create, patch"))) $server) }}
{{- if include "rollcall.hasAdmissionPolicies" . }}
{{- $anywhere := compact (list "telemetries" (and .Values.istio.resend "envoyfilters")) }}
{{- include "rollcall.grant" (merge (dict "role" "beacons" "rules" (include "rollcall.beaconRules" (list $anywhere "create, patch"))) $server) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-beacons
  labels: {{- include "rollcall.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [networking.istio.io, security.istio.io, telemetry.istio.io]
      apiVersions: ["*"]
      resources: [envoyfilters, authorizationpolicies, telemetries]
      operations: [CREATE, UPDATE]
  matchConditions:
  - name: rollcall
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}-server'
  variables:
  - {name: spec, expression: dyn(object).spec}
  - name: labels
    expression: "object.kind == 'EnvoyFilter' ? variables.spec.workloadSelector.labels : variables.spec.selector.matchLabels"
  validations:
  - message: rollcall may write only its beacon, which selects nothing and holds nothing
    expression: >-
      object.metadata.name == 'rollcall-beacon' && !has(object.metadata.finalizers)
      && variables.labels.size() == 1 && variables.labels['rollcall-never'].matches('^[0-9]+$')
      && (object.kind == 'AuthorizationPolicy' ? variables.spec.size() == 2 && variables.spec.action == 'AUDIT' : variables.spec.size() == 1)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-beacons
  labels: {{- include "rollcall.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-beacons
  validationActions: [Deny]
{{- end }}
{{- end }}
