# The values that no other test sets.
image: {repository: mine, digest: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
imagePullSecrets: [{name: pull}]
istio:
  enabled: true
  service: [istiod-canary, istiod-1-30]
  revisions: [canary, 1-30]
  ignoreProxies: ["app=legacy,tier", rollcall.dev/namespace=lab]
  meshRootNamespace: mesh
  ambient: true
  serverName: istiod.example.com
  caConfigMap: mesh-roots
  audience: mesh
service: {type: LoadBalancer, annotations: {example.com/internal: "true"}}
drainSeconds: 45
log: {format: text, level: "info,kube=warn"}
topologySpreadConstraints: [{topologyKey: rack, maxSkew: 2, whenUnsatisfiable: DoNotSchedule}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: infra, operator: Exists}]
priorityClassName: system-cluster-critical
podAnnotations: {example.com/note: "a: b"}
podLabels: {team: edge}
extraArgs: [--patience=1m]
extraEnv: [{name: ROLLCALL_STATUS_QPS, value: "50"}]
extraVolumes: [{name: more, configMap: {name: rollcall-ca}}]
extraVolumeMounts: [{name: more, mountPath: /etc/more}]
