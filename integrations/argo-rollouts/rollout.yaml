# A canary that scales neither version down before the proxies have stopped sending to it.
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: checkout, namespace: shop}
spec:
  replicas: 4
  # Gives a new Pod's address time to reach the proxies.
  minReadySeconds: 3
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
      - {name: checkout, image: checkout:1}
  strategy:
    canary:
      dynamicStableScale: true
      steps:
      - setWeight: 50
      - pause: {}
      - setWeight: 100
      - pause: {}
      trafficRouting:
        istio:
          virtualService: {name: checkout, routes: [primary]}
          destinationRule: {name: checkout, stableSubsetName: stable, canarySubsetName: canary}
        plugins:
          rollcall/wait: {}
