# Flux waits on an XdsConfig with no help. Istio's kinds and tracked kinds need these expressions, which suit any kind
# that has the Reconciled condition. Repeat the entry for each. They need Flux 2.5, or 2.9 if Istio has written
# status.observedGeneration, which it stores as a string.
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
  - apiVersion: networking.istio.io/v1
    kind: VirtualService
    # With exists(), and not filter().all(), which is true of an object that has no verdict yet.
    current: >-
      has(status.conditions) && status.conditions.exists(c,
        c.type == 'Reconciled' && int(c.observedGeneration) == metadata.generation && c.status == 'True')
    failed: >-
      has(status.conditions) && status.conditions.exists(c,
        c.type == 'Reconciled' && int(c.observedGeneration) == metadata.generation && c.reason in ['Rejected', 'Invalid'])
