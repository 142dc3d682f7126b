# The relay makes this role the owner of its beacons, so they are deleted with it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rollcall-relay}
rules:
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [rollcall-relay], verbs: [get]}
- {apiGroups: [""], resources: [services], resourceNames: [rollcall-beacon], verbs: [get, create, patch, delete]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [rollcall-beacon], verbs: [create, patch, delete]}
# Each fleet's route has a name of its own, so the policy below limits this rule.
- {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [list, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rollcall-relay}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcall-relay}
subjects:
- {kind: ServiceAccount, name: envoy-gateway, namespace: envoy-gateway-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: rollcall-relay}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [gateway.networking.k8s.io], apiVersions: ["*"], resources: [httproutes], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
  - {name: relay, expression: "request.userInfo.username == 'system:serviceaccount:envoy-gateway-system:envoy-gateway'"}
  validations:
  - message: the relay may write only its beacons
    expression: request.name.startsWith('rollcall-beacon-')
  - message: a beacon must have a Gateway as its parent, and match no request
    expression: >-
      request.operation == 'DELETE' || (
        object.spec.parentRefs.all(parent, parent.kind == 'Gateway')
        && object.spec.rules.all(rule, has(rule.matches) && rule.matches.size() == 1
          && has(rule.matches[0].headers) && rule.matches[0].headers.size() == 1
          && rule.matches[0].headers[0].type == 'RegularExpression' && rule.matches[0].headers[0].value == r'[^\s\S]'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: rollcall-relay}
spec: {policyName: rollcall-relay, validationActions: [Deny]}
