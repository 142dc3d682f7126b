# Adds `rollcall relay` to what Envoy Gateway's Helm chart renders. docs/guides/gateway-api.md shows how to apply it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
- {path: deployment.yaml, target: {kind: Deployment, name: envoy-gateway}}
- target: {kind: Service, name: envoy-gateway}
  patch: |-
    - {op: test, path: /spec/ports/0/name, value: grpc}
    - {op: replace, path: /spec/ports/0/targetPort, value: 18010}
# The relay shares the account of Envoy Gateway, in whichever namespace that is.
replacements:
- source: {kind: Deployment, name: envoy-gateway, fieldPath: metadata.namespace}
  targets:
  - select: {kind: ClusterRoleBinding, name: rollcall-relay}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: ValidatingAdmissionPolicy, name: rollcall-relay}
    fieldPaths: [spec.matchConditions.0.expression]
    options: {delimiter: ":", index: 2}
