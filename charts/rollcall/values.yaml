server:
  # False installs the CRD alone.
  enabled: true

# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: rollcall
  # Empty means the chart's appVersion.
  tag: ""
  # As sha256:..., and then in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

status:
  # False writes to no object, and leaves out the CRD's defaults that make Helm and Flux wait for a status.
  enabled: true
  # Also write the fields that Helm and Flux wait on to tracked kinds and to Istio's.
  kstatus: false

# Other control planes' kinds that get conditions through the Report API, as PLURAL.GROUP.
track: []
# The groups that may read which kinds the servers track, so that `rollcall wait -f` can leave out the others.
trackReaders: ["system:authenticated"]

endpointsFrom:
  # Let the servers read Services and EndpointSlices in every namespace, which XdsConfigs with endpointsFrom need.
  enabled: true

# The namespaces whose labelled Secrets may be served through secretsFrom. The servers can read Secrets only there.
secretNamespaces: []

gatewayApi:
  # Write conditions onto Gateway API's routes and Gateways, and Envoy Gateway's policies. Envoy Gateway needs the
  # relay too, and Istio needs istio.enabled.
  enabled: false

istio:
  # Watch istiod, and write conditions onto Istio's objects. Install the chart in istiod's namespace.
  enabled: false
  # istiod's Service, or a list of them. Those of the namespace's other revisions are found by their labels.
  service: istiod
  # Follow only these revisions. Empty means all.
  revisions: []
  # Do not wait for the proxies that match one of these selectors, such as app=legacy.
  ignoreProxies: []
  # The mesh's root namespace. Empty means istiod's.
  meshRootNamespace: ""
  # Whether there are ztunnels. The beacon is then an AuthorizationPolicy.
  ambient: false
  # Write no beacon. Verdicts are then best effort.
  readOnly: false
  # Have istiod resend a proxy's config when an ACK may have erased its NACK. This needs Kubernetes 1.30, where an
  # admission policy lets the servers write no EnvoyFilter but an empty one.
  resend: true
  # The name in istiod's certificate. Empty means its Service's.
  serverName: ""
  # The ConfigMap with istiod's root certificate, which Istio's global.trustBundleName names.
  caConfigMap: istio-ca-root-cert
  # A ClusterTrustBundle to take the root certificate from instead, such as istio.io:istiod-ca:root-cert.
  clusterTrustBundle: ""
  # One of istiod's TOKEN_AUDIENCES.
  audience: istio-ca

# An XdsConfig in this namespace reaches every proxy, and the servers keep their Leases and last good generations there.
# Empty means the release's. Any other must exist.
rootNamespace: ""

# With neither existingSecret nor certManager.issuerRef, the chart makes a CA and a serving certificate. That needs
# `helm install` or Flux: `helm template` and Argo CD would make a new CA each time.
tls:
  # A Secret with tls.crt, tls.key and ca.crt. The certificate must be for the Service, as NAME.NAMESPACE.svc.
  existingSecret: ""
  certManager:
    # Such as {kind: ClusterIssuer, name: proxies}. It must be an issuer that fills in ca.crt.
    issuerRef: {}
  # More names for the serving certificate, such as a load balancer's.
  extraDnsNames: []

# The ports to leave without TLS and without a guard: xds, grpc, http.
insecure: []

clusterDomain: cluster.local
# IPv4 or IPv6: what the servers listen on, which must be the family of a pod's first address.
# Empty means that of the cluster, or IPv4 under `helm template`.
ipFamily: ""

service:
  type: ClusterIP
  annotations: {}

networkPolicy:
  enabled: true
  # Who may connect to each port, as NetworkPolicy peers. An empty list is nobody. Replicas always reach each other.
  from:
    xds: [{namespaceSelector: {}}]
    grpc: [{namespaceSelector: {}}]
    http: [{namespaceSelector: {}}]
    metrics: [{namespaceSelector: {}}]

podDisruptionBudget:
  enabled: true

# The time over which a stopping replica sheds its streams. The pod's grace period is 20 s longer.
drainSeconds: 10

clean:
  # On uninstall, remove our conditions from every object once the servers have stopped.
  enabled: true

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

prometheusRule:
  enabled: false
  labels: {}
  # Where docs/reference/monitoring.md is published. Each alert then gets a runbook_url.
  runbookUrl: ""

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

log:
  format: json
  level: info

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# Empty spreads the replicas over nodes and zones where it can.
topologySpreadConstraints: []
affinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# More flags of `rollcall serve`, such as --patience=1m, and what they need.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
