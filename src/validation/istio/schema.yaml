# The fields of Istio 1.32's kinds, with the types and bounds that its CRDs give them. A kind's spec is the type of its name.
#
#   text  bool  int  int32  uint32  port  number  any    the basic types
#   duration  httpUrl  ...                               text in one of the formats of formats.rs
#   A|B                                                  one of these words
#   T(1..9)                                              bounds on a number, or on the length of text
#   T[]  T[1..9]                                         a list, and bounds on its length
#   T{}  T{1..9}  T{portName 1..9}                       a mapping, the format of its keys, and bounds on its size
#   T!                                                   a field that must be set
#   .oneOf: a b; c d                                     at most one field of each group may be set

kinds:
  AuthorizationPolicy: {versions: [v1, v1beta1]}
  DestinationRule: {versions: [v1, v1alpha3, v1beta1]}
  EnvoyFilter: {versions: [v1alpha3]}
  Gateway: {versions: [v1, v1alpha3, v1beta1]}
  PeerAuthentication: {versions: [v1, v1beta1]}
  ProxyConfig: {versions: [v1beta1]}
  RequestAuthentication: {versions: [v1, v1beta1]}
  ServiceEntry: {versions: [v1, v1alpha3, v1beta1], needsSpec: true}
  Sidecar: {versions: [v1, v1alpha3, v1beta1]}
  Telemetry: {versions: [v1, v1alpha1]}
  TrafficExtension: {versions: [v1alpha1], needsSpec: true}
  VirtualService: {versions: [v1, v1alpha3, v1beta1]}
  WasmPlugin: {versions: [v1alpha1], needsSpec: true}
  WorkloadEntry: {versions: [v1, v1alpha3, v1beta1], needsSpec: true}
  WorkloadGroup: {versions: [v1, v1alpha3, v1beta1], needsSpec: true}

types:
  Metadata:
    annotations: text{}
    creationTimestamp: any
    deletionGracePeriodSeconds: any
    deletionTimestamp: any
    finalizers: text[]
    generateName: text
    generation: any
    labels: text{}
    managedFields: any
    name: objectName(..253)
    namespace: namespaceName(..63)
    ownerReferences: any
    resourceVersion: any
    selfLink: any
    uid: any
  AuthorizationPolicy:
    action: ALLOW|DENY|AUDIT|CUSTOM
    provider: ExtensionProvider
    rules: Rule[..512]
    selector: WorkloadSelector
    targetRef: PolicyTargetReference
    targetRefs: PolicyTargetReference[..16]
    .oneOf: selector targetRef targetRefs
  ExtensionProvider:
    name: text
  Rule:
    from: From[..512]
    to: To[]
    when: Condition[]
  From:
    source: Source
  Source:
    ipBlocks: text[]
    namespaces: text[]
    notIpBlocks: text[]
    notNamespaces: text[]
    notPrincipals: text[]
    notRemoteIpBlocks: text[]
    notRequestPrincipals: text[]
    notServiceAccounts: text(..320)[..16]
    notTrustDomains: text[]
    principals: text[]
    remoteIpBlocks: text[]
    requestPrincipals: text[]
    serviceAccounts: text(..320)[..16]
    trustDomains: text[]
  To:
    operation: Operation
  Operation:
    hosts: text[]
    methods: text[]
    notHosts: text[]
    notMethods: text[]
    notPaths: text[]
    notPorts: text[]
    paths: text[]
    ports: text[]
  Condition:
    key: text!
    notValues: text[]
    values: text[]
  WorkloadSelector:
    matchLabels: labelValue(..63){labelKey ..4096}
  PolicyTargetReference:
    group: groupName(..253)
    kind: kindName(1..63)!
    name: text(1..253)!
    namespace: ownNamespace
  DestinationRule:
    exportTo: text[]
    host: text!
    subsets: Subset[]
    trafficPolicy: TrafficPolicy
    workloadSelector: WorkloadSelector
  Subset:
    labels: text{}
    name: text!
    trafficPolicy: TrafficPolicy
  TrafficPolicy:
    connectionPool: ConnectionPoolSettings
    loadBalancer: LoadBalancerSettings
    outlierDetection: OutlierDetection
    portLevelSettings: PortTrafficPolicy[..4096]
    proxyProtocol: ProxyProtocol
    retryBudget: RetryBudget
    tls: ClientTLSSettings
    tunnel: TunnelSettings
  ConnectionPoolSettings:
    http: HTTPSettings
    tcp: TCPSettings
  HTTPSettings:
    h2UpgradePolicy: DEFAULT|DO_NOT_UPGRADE|UPGRADE
    http1MaxPendingRequests: int32
    http2KeepAlive: ConnectionKeepalive
    http2MaxRequests: int32
    idleTimeout: duration
    maxConcurrentStreams: int32
    maxRequestsPerConnection: int32
    maxRetries: int32
    useClientProtocol: bool
  ConnectionKeepalive:
    interval: duration
    timeout: duration
  TCPSettings:
    connectTimeout: duration
    idleTimeout: anyDuration
    maxConnectionDuration: duration
    maxConnections: int32
    tcpKeepalive: TcpKeepalive
  TcpKeepalive:
    interval: duration
    probes: uint32
    time: duration
  LoadBalancerSettings:
    backendUtilization: BackendUtilizationLB
    consistentHash: ConsistentHashLB
    localityLbSetting: LocalityLoadBalancerSetting
    simple: UNSPECIFIED|LEAST_CONN|RANDOM|PASSTHROUGH|ROUND_ROBIN|LEAST_REQUEST
    warmup: WarmupConfiguration
    warmupDurationSecs: duration
    zoneAwareLbSetting: ZoneAwareLoadBalancerSetting
    .oneOf: simple consistentHash backendUtilization
  BackendUtilizationLB:
    errorUtilizationPenaltyPercent: uint32
    metricNamesForComputingUtilization: text[]
    weightExpirationPeriod: anyDuration
    weightStabilizationPeriod: anyDuration
    weightUpdatePeriod: anyDuration
  ConsistentHashLB:
    httpCookie: HTTPCookie
    httpHeaderName: text
    httpQueryParameterName: text
    maglev: MagLev
    minimumRingSize: int(0..)
    ringHash: RingHash
    useSourceIp: bool
    .oneOf: httpHeaderName httpCookie useSourceIp httpQueryParameterName; ringHash maglev
  HTTPCookie:
    attributes: Attribute[]
    name: text!
    path: text
    ttl: anyDuration
  Attribute:
    name: text!
    value: text
  MagLev:
    tableSize: int(0..)
  RingHash:
    minimumRingSize: int(0..)
  LocalityLoadBalancerSetting:
    distribute: Distribute[]
    enabled: bool
    failover: Failover[]
    failoverPriority: text[]
  Distribute:
    from: text
    to: uint32{}
  Failover:
    from: text
    to: text
  WarmupConfiguration:
    aggression: number(0..)
    duration: duration!
    minimumPercent: number(0..100)
  ZoneAwareLoadBalancerSetting:
    enabled: bool
    failover: ZoneAwareLoadBalancerSetting.Failover[]
    failoverPriority: text[]
    minClusterSize: int(1..4294967295)
  ZoneAwareLoadBalancerSetting.Failover:
    from: text
    to: text
  OutlierDetection:
    baseEjectionTime: duration
    consecutive5xxErrors: uint32
    consecutiveErrors: int32
    consecutiveGatewayErrors: uint32
    consecutiveLocalOriginFailures: uint32
    failurePercentageThreshold: int(0..100)
    interval: duration
    maxEjectionPercent: int32
    minHealthPercent: int32
    outlierDetectionHttpErrorCodes: int(100..599)[]
    splitExternalLocalOriginErrors: bool
  PortTrafficPolicy:
    connectionPool: ConnectionPoolSettings
    loadBalancer: LoadBalancerSettings
    outlierDetection: OutlierDetection
    port: PortSelector
    tls: ClientTLSSettings
  PortSelector:
    number: uint32
  ClientTLSSettings:
    caCertCredentialName: text
    caCertificates: text
    caCrl: text
    clientCertificate: text
    credentialName: text
    insecureSkipVerify: bool
    mode: DISABLE|SIMPLE|MUTUAL|ISTIO_MUTUAL
    privateKey: text
    sni: text
    subjectAltNames: text[]
  ProxyProtocol:
    version: V1|V2
  RetryBudget:
    budgetInterval: anyDuration
    minRetryConcurrency: uint32
    percent: number(0..100)
  TunnelSettings:
    protocol: text
    targetHost: text!
    targetPort: uint32!
  EnvoyFilter:
    configPatches: EnvoyConfigObjectPatch[]
    priority: int32
    targetRefs: PolicyTargetReference[..16]
    workloadSelector: LabelSelector
    .oneOf: workloadSelector targetRefs
  EnvoyConfigObjectPatch:
    applyTo: INVALID|LISTENER|FILTER_CHAIN|NETWORK_FILTER|HTTP_FILTER|ROUTE_CONFIGURATION|VIRTUAL_HOST|HTTP_ROUTE|CLUSTER|EXTENSION_CONFIG|BOOTSTRAP|LISTENER_FILTER
    match: EnvoyConfigObjectMatch
    patch: Patch
  EnvoyConfigObjectMatch:
    cluster: ClusterMatch
    context: ANY|SIDECAR_INBOUND|SIDECAR_OUTBOUND|GATEWAY|WAYPOINT
    listener: ListenerMatch
    proxy: ProxyMatch
    routeConfiguration: RouteConfigurationMatch
    waypoint: WaypointMatch
    .oneOf: listener routeConfiguration cluster waypoint
  ClusterMatch:
    name: text
    portNumber: uint32
    service: text
    subset: text
  ListenerMatch:
    filterChain: FilterChainMatch
    listenerFilter: text
    name: text
    portName: text
    portNumber: uint32
  FilterChainMatch:
    applicationProtocols: text
    destinationPort: uint32
    filter: FilterMatch
    name: text
    sni: text
    transportProtocol: text
    transportSocket: text
  FilterMatch:
    name: text
    subFilter: SubFilterMatch
  SubFilterMatch:
    name: text
  ProxyMatch:
    metadata: text{}
    proxyVersion: text
  RouteConfigurationMatch:
    gateway: text
    name: text
    portName: text
    portNumber: uint32
    vhost: VirtualHostMatch
  VirtualHostMatch:
    domainName: text
    name: text
    route: RouteMatch
  RouteMatch:
    action: ANY|ROUTE|REDIRECT|DIRECT_RESPONSE
    name: text
  WaypointMatch:
    filter: WaypointMatch.FilterMatch
    portNumber: port
    route: WaypointMatch.RouteMatch
  WaypointMatch.FilterMatch:
    name: text
    subFilter: SubFilterMatch
  WaypointMatch.RouteMatch:
    name: text
  Patch:
    filterClass: UNSPECIFIED|AUTHN|AUTHZ|STATS
    operation: INVALID|MERGE|ADD|REMOVE|INSERT_BEFORE|INSERT_AFTER|INSERT_FIRST|REPLACE|MERGE_AND_REPLACE_LIST
    value: any{}
  LabelSelector:
    labels: labelValue(..63){..256}
  Gateway:
    selector: text{}
    servers: Server[]
  Server:
    bind: text
    defaultEndpoint: text
    hosts: text[]!
    name: text
    port: Port!
    tls: ServerTLSSettings
  Port:
    name: text!
    number: uint32!
    protocol: text!
    targetPort: uint32
  ServerTLSSettings:
    alpnProtocols: text[]
    caCertCredentialName: text
    caCertificates: text
    caCrl: text
    cipherSuites: text[]
    credentialName: text
    credentialNames: text[1..2]
    ecdhCurves: text[]
    httpsRedirect: bool
    insecureSkipVerify: bool
    maxProtocolVersion: TLS_AUTO|TLSV1_0|TLSV1_1|TLSV1_2|TLSV1_3
    minProtocolVersion: TLS_AUTO|TLSV1_0|TLSV1_1|TLSV1_2|TLSV1_3
    mode: PASSTHROUGH|SIMPLE|MUTUAL|AUTO_PASSTHROUGH|ISTIO_MUTUAL|OPTIONAL_MUTUAL
    privateKey: text
    serverCertificate: text
    subjectAltNames: text[]
    tlsCertificates: TLSCertificate[1..2]
    verifyCertificateHash: text[]
    verifyCertificateSpki: text[]
    .oneOf: tlsCertificates credentialNames; credentialName credentialNames
  TLSCertificate:
    caCertificates: text
    privateKey: text
    serverCertificate: text
  PeerAuthentication:
    mtls: MutualTLS
    portLevelMtls: MutualTLS{portText 1..}
    selector: WorkloadSelector
  MutualTLS:
    mode: UNSET|DISABLE|PERMISSIVE|STRICT
  ProxyConfig:
    concurrency: int32(0..)
    environmentVariables: text(..2048){}
    image: ProxyImage
    selector: WorkloadSelector
  ProxyImage:
    imageType: text
  RequestAuthentication:
    jwtRules: JWTRule[..4096]
    selector: WorkloadSelector
    targetRef: PolicyTargetReference
    targetRefs: PolicyTargetReference[..16]
    .oneOf: selector targetRef targetRefs
  JWTRule:
    audiences: text(1..)[]
    forwardOriginalToken: bool
    fromCookies: text(1..)[]
    fromHeaders: JWTHeader[]
    fromParams: text(1..)[]
    issuer: text(1..)
    jwks: text
    jwks_uri: httpUrl(1..2048)
    jwksUri: httpUrl(1..2048)
    outputClaimToHeaders: ClaimToHeader[]
    outputPayloadToHeader: text
    presence: OPTIONAL|REQUIRED
    spaceDelimitedClaims: text(1..)[..64]
    timeout: duration
    .oneOf: jwksUri jwks_uri jwks
  JWTHeader:
    name: text(1..)!
    prefix: text
  ClaimToHeader:
    claim: text(1..)!
    header: headerName(1..)!
  ServiceEntry:
    addresses: text(..64)[..256]
    endpoints: WorkloadEntry[..4096]
    exportTo: text[]
    hosts: serviceHost[1..256]!
    location: MESH_EXTERNAL|MESH_INTERNAL
    ports: ServicePort[..256]
    resolution: NONE|STATIC|DNS|DNS_ROUND_ROBIN|DYNAMIC_DNS
    subjectAltNames: text[]
    workloadSelector: LabelSelector
    .oneOf: workloadSelector endpoints
  WorkloadEntry:
    address: address(..256)
    labels: text{..256}
    locality: text(..2048)
    network: text(..2048)
    ports: port{portName ..128}
    serviceAccount: text(..253)
    weight: uint32
  ServicePort:
    name: text(..256)!
    number: port!
    protocol: text(..256)
    targetPort: port
  Sidecar:
    egress: IstioEgressListener[]
    inboundConnectionPool: ConnectionPoolSettings
    ingress: IstioIngressListener[]
    outboundTrafficPolicy: OutboundTrafficPolicy
    workloadSelector: LabelSelector
  IstioEgressListener:
    bind: text
    captureMode: DEFAULT|IPTABLES|NONE
    hosts: text[]!
    port: SidecarPort
  SidecarPort:
    name: text
    number: uint32
    protocol: text
    targetPort: uint32
  IstioIngressListener:
    bind: text
    captureMode: DEFAULT|IPTABLES|NONE
    connectionPool: ConnectionPoolSettings
    defaultEndpoint: text
    port: SidecarPort!
    tls: ServerTLSSettings
  OutboundTrafficPolicy:
    egressProxy: Destination
    mode: REGISTRY_ONLY|ALLOW_ANY
  Destination:
    host: text!
    port: PortSelector
    subset: text
  Telemetry:
    accessLogging: AccessLogging[]
    metrics: Metrics[]
    selector: WorkloadSelector
    targetRef: PolicyTargetReference
    targetRefs: PolicyTargetReference[..16]
    tracing: Tracing[]
    .oneOf: selector targetRef targetRefs
  AccessLogging:
    disabled: bool
    filter: Filter
    match: LogSelector
    providers: ProviderRef[]
  Filter:
    expression: text
  LogSelector:
    mode: CLIENT_AND_SERVER|CLIENT|SERVER
  ProviderRef:
    name: text(1..)!
  Metrics:
    overrides: MetricsOverrides[]
    providers: ProviderRef[]
    reportingInterval: duration
  MetricsOverrides:
    disabled: bool
    match: MetricSelector
    tagOverrides: TagOverride{}
  MetricSelector:
    customMetric: text(1..)
    metric: ALL_METRICS|REQUEST_COUNT|REQUEST_DURATION|REQUEST_SIZE|RESPONSE_SIZE|TCP_OPENED_CONNECTIONS|TCP_CLOSED_CONNECTIONS|TCP_SENT_BYTES|TCP_RECEIVED_BYTES|GRPC_REQUEST_MESSAGES|GRPC_RESPONSE_MESSAGES
    mode: CLIENT_AND_SERVER|CLIENT|SERVER
    .oneOf: metric customMetric
  TagOverride:
    operation: UPSERT|REMOVE
    value: text
  Tracing:
    customTags: CustomTag{}
    disableContextPropagation: bool
    disableSpanReporting: bool
    enableIstioTags: bool
    match: TracingSelector
    providers: ProviderRef[]
    randomSamplingPercentage: number(0..100)
    useRequestIdForTraceSampling: bool
  CustomTag:
    environment: Environment
    formatter: Formatter
    header: RequestHeader
    literal: Literal
    .oneOf: literal environment header formatter
  Environment:
    defaultValue: text
    name: text(1..)!
  Formatter:
    value: text(1..)!
  RequestHeader:
    defaultValue: text
    name: text(1..)!
  Literal:
    value: text(1..)!
  TracingSelector:
    mode: CLIENT_AND_SERVER|CLIENT|SERVER
  TrafficExtension:
    lua: LuaConfig
    match: TrafficSelector[]
    phase: UNSPECIFIED|AUTHN|AUTHZ|STATS
    priority: int32
    selector: WorkloadSelector
    targetRefs: PolicyTargetReference[..16]
    wasm: WasmConfig
    .oneOf: wasm lua; selector targetRefs
  LuaConfig:
    inlineCode: text(1..65536)!
  TrafficSelector:
    mode: UNDEFINED|CLIENT|SERVER|CLIENT_AND_SERVER
    ports: TrafficSelector.Port[]
  TrafficSelector.Port:
    number: int(1..65535)!
  WasmConfig:
    failStrategy: FAIL_CLOSE|FAIL_OPEN|FAIL_RELOAD
    imagePullPolicy: UNSPECIFIED_POLICY|IfNotPresent|Always
    imagePullSecret: text(1..253)
    pluginConfig: any{}
    pluginName: text(1..256)
    sha256: sha256
    type: UNSPECIFIED_PLUGIN_TYPE|HTTP|NETWORK
    url: moduleUrl(1..)!
    verificationKey: text
    vmConfig: VmConfig
  VmConfig:
    env: EnvVar[..256]
  EnvVar:
    name: text(1..256)!
    value: text(..2048)
    valueFrom: INLINE|HOST
  VirtualService:
    exportTo: text[]
    gateways: text[]
    hosts: text[]
    http: HTTPRoute[]
    tcp: TCPRoute[]
    tls: TLSRoute[]
  HTTPRoute:
    corsPolicy: CorsPolicy
    delegate: Delegate
    directResponse: HTTPDirectResponse
    fault: HTTPFaultInjection
    headers: Headers
    match: HTTPMatchRequest[]
    mirror: Destination
    mirror_percent: uint32
    mirrorPercent: uint32
    mirrorPercentage: Percent
    mirrors: HTTPMirrorPolicy[]
    name: text
    redirect: HTTPRedirect
    retries: HTTPRetry
    rewrite: HTTPRewrite
    route: HTTPRouteDestination[]
    timeout: duration
  CorsPolicy:
    allowCredentials: bool
    allowHeaders: text[]
    allowMethods: text[]
    allowOrigin: text[]
    allowOrigins: StringMatch[]
    exposeHeaders: text[]
    maxAge: duration
    unmatchedPreflights: UNSPECIFIED|FORWARD|IGNORE
  StringMatch:
    exact: text
    prefix: text
    regex: text
    .oneOf: exact prefix regex
  Delegate:
    name: text
    namespace: text
  HTTPDirectResponse:
    body: HTTPBody
    status: uint32!
  HTTPBody:
    bytes: base64
    string: text
    .oneOf: string bytes
  HTTPFaultInjection:
    abort: Abort
    delay: Delay
  Abort:
    grpcStatus: text
    http2Error: text
    httpStatus: int32
    percentage: Percent
    .oneOf: httpStatus grpcStatus http2Error
  Percent:
    value: number
  Delay:
    exponentialDelay: duration
    fixedDelay: duration
    percent: int32
    percentage: Percent
    .oneOf: fixedDelay exponentialDelay
  Headers:
    request: HeaderOperations
    response: HeaderOperations
  HeaderOperations:
    add: text{}
    remove: text[]
    set: text{}
  HTTPMatchRequest:
    authority: StringMatch
    gateways: text[]
    headers: StringMatch{}
    ignoreUriCase: bool
    method: StringMatch
    name: text
    port: uint32
    queryParams: StringMatch{}
    scheme: StringMatch
    sourceLabels: text{}
    sourceNamespace: text
    statPrefix: text
    uri: StringMatch
    withoutHeaders: StringMatch{}
  HTTPMirrorPolicy:
    destination: Destination!
    percentage: Percent
  HTTPRedirect:
    authority: text
    derivePort: FROM_PROTOCOL_DEFAULT|FROM_REQUEST_PORT
    port: uint32
    prefixRewrite: text
    redirectCode: uint32
    scheme: text
    uri: text
    .oneOf: port derivePort
  HTTPRetry:
    attempts: int32
    backoff: duration
    perTryTimeout: duration
    retryIgnorePreviousHosts: bool
    retryOn: text
    retryRemoteLocalities: bool
  HTTPRewrite:
    authority: text
    uri: text
    uriRegexRewrite: RegexRewrite
  RegexRewrite:
    match: text
    rewrite: text
  HTTPRouteDestination:
    destination: Destination!
    headers: Headers
    weight: int32
  TCPRoute:
    match: L4MatchAttributes[]
    route: RouteDestination[]
  L4MatchAttributes:
    destinationSubnets: text[]
    gateways: text[]
    port: uint32
    sourceLabels: text{}
    sourceNamespace: text
    sourceSubnet: text
  RouteDestination:
    destination: Destination!
    weight: int32
  TLSRoute:
    match: TLSMatchAttributes[]!
    route: RouteDestination[]
  TLSMatchAttributes:
    destinationSubnets: text[]
    gateways: text[]
    port: uint32
    sniHosts: text[]!
    sourceLabels: text{}
    sourceNamespace: text
  WasmPlugin:
    failStrategy: FAIL_CLOSE|FAIL_OPEN|FAIL_RELOAD
    imagePullPolicy: UNSPECIFIED_POLICY|IfNotPresent|Always
    imagePullSecret: text(1..253)
    match: TrafficSelector[]
    phase: UNSPECIFIED_PHASE|AUTHN|AUTHZ|STATS
    pluginConfig: any{}
    pluginName: text(1..256)
    priority: int32
    selector: WorkloadSelector
    sha256: sha256
    targetRef: PolicyTargetReference
    targetRefs: PolicyTargetReference[..16]
    type: UNSPECIFIED_PLUGIN_TYPE|HTTP|NETWORK
    url: moduleUrl(1..)!
    verificationKey: text
    vmConfig: VmConfig
    .oneOf: selector targetRef targetRefs
  WorkloadGroup:
    metadata: ObjectMeta
    probe: ReadinessProbe
    template: WorkloadEntry!
  ObjectMeta:
    annotations: text{..256}
    labels: text{..256}
  ReadinessProbe:
    exec: ExecHealthCheckConfig
    failureThreshold: int32(0..)
    grpc: GrpcHealthCheckConfig
    httpGet: HTTPHealthCheckConfig
    initialDelaySeconds: int32(0..)
    periodSeconds: int32(0..)
    successThreshold: int32(0..)
    tcpSocket: TCPHealthCheckConfig
    timeoutSeconds: int32(0..)
    .oneOf: httpGet tcpSocket exec grpc
  ExecHealthCheckConfig:
    command: text(1..)[]!
  GrpcHealthCheckConfig:
    port: port
    service: text
  HTTPHealthCheckConfig:
    host: text
    httpHeaders: HTTPHeader[]
    path: text
    port: port!
    scheme: probeScheme
  HTTPHeader:
    name: headerName
    value: text
  TCPHealthCheckConfig:
    host: text
    port: port!
