# Flux calls a route or a policy of Gateway API ready at once. These expressions make it wait for rollcall's entry in
# the status. Repeat an entry for each kind of route or policy. A Gateway takes the expressions of routes.yaml.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: routes, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./routes
  interval: 10m
  prune: true
  wait: true
  timeout: 3m
  healthCheckExprs:
  - apiVersion: gateway.networking.k8s.io/v1
    kind: HTTPRoute
    current: >-
      has(status.parents) && status.parents.exists(e, e.controllerName == 'rollcall.dev/observer' && e.conditions.exists(c,
        c.type == 'Reconciled' && int(c.observedGeneration) == metadata.generation && c.status == 'True'))
    failed: >-
      has(status.parents) && status.parents.exists(e, e.controllerName == 'rollcall.dev/observer' && e.conditions.exists(c,
        c.type == 'Reconciled' && int(c.observedGeneration) == metadata.generation && c.reason in ['Rejected', 'Invalid']))
  - apiVersion: gateway.envoyproxy.io/v1alpha1
    kind: SecurityPolicy
    current: >-
      has(status.ancestors) && status.ancestors.exists(e, e.controllerName == 'rollcall.dev/observer' && e.conditions.exists(c,
        c.type == 'Reconciled' && int(c.observedGeneration) == metadata.generation && c.status == 'True'))
    failed: >-
      has(status.ancestors) && status.ancestors.exists(e, e.controllerName == 'rollcall.dev/observer' && e.conditions.exists(c,
        c.type == 'Reconciled' && int(c.observedGeneration) == metadata.generation && c.reason in ['Rejected', 'Invalid']))
