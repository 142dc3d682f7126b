# Single objects. `at` is where the one error belongs, below the case's own value; a case without it is valid.
# `judge` says who else notices: the cluster (its schema or Istio's webhook, the default), Envoy, or nobody.

# Each is the second HTTP rule of a VirtualService.
rules:
- value: {route: [&cart {destination: {host: cart.test}}], timeout: 1m30s, retries: {attempts: 2, retryOn: 5xx}}
- value: {route: [{<<: *cart, weight: 0}, {<<: *cart, weight: 7}]}
- value: {redirect: {uri: /new, redirectCode: 308}, match: [{uri: {prefix: ""}}]}
- value: {route: [*cart], match: [{uri: {regex: '/users/{id}/\Q(\E'}, withoutHeaders: {x-debug: {regex: "*"}}}]}
- value: {route: [*cart], headers: {request: {set: {host: a.test, x-share: "50%%", x-from: "%REQ(x-a)% %PROTOCOL%"}}}}
- {at: retires, value: {route: [*cart], retires: {attempts: 3}}}
- {at: timeout, value: {route: [*cart], timeout: 5}}
- {at: timeout, value: {route: [*cart], timeout: 5 seconds}}
- {at: route, value: {route: *cart}}
- {at: "route[0].destination", value: {route: [{weight: 1}]}}
- {at: "match[0].uri.prefix", value: {route: [*cart], match: [{uri: {exact: /a, prefix: /a}}]}}
- {at: headers.request.set.x-retries, value: {route: [*cart], headers: {request: {set: {x-retries: 3}}}}}
- {at: "", value: {match: [{uri: {prefix: /old}}]}}
- {at: redirect, value: {route: [*cart], redirect: {uri: /new}}}
- {at: rewrite, value: {directResponse: {status: 200}, rewrite: {uri: /}}}
- {at: route, value: {route: [*cart, *cart]}}
- {at: "route[0].weight", value: {route: [{<<: *cart, weight: -1}, {<<: *cart, weight: 5}]}}
- {at: "match[0].uri.regex", value: {route: [*cart], match: [{uri: {regex: "^/(?!admin)"}}]}}
- {at: "match[0].uri.regex", value: {route: [*cart], match: [{uri: {regex: "/a++"}}]}}
- {at: "match[0].headers.x-team.regex", value: {route: [*cart], match: [{headers: {x-team: {regex: "*"}}}]}}
- {at: "match[0].headers.x-team.prefix", value: {route: [*cart], match: [{headers: {x-team: {prefix: ""}}}]}}
- {at: rewrite.uriRegexRewrite.match, value: {route: [*cart], rewrite: {uriRegexRewrite: {match: "(a", rewrite: /}}}}
- {at: headers.response.set.x-share, value: {route: [*cart], headers: {response: {set: {x-share: "50%"}}}}}
- {at: "headers.request.remove[0]", value: {route: [*cart], headers: {request: {remove: [Host]}}}}
- {at: fault.abort.httpStatus, value: {route: [*cart], fault: {abort: {httpStatus: 99}}}}
- {at: mirrorPercentage.value, value: {route: [*cart], mirror: {host: cart.test}, mirrorPercentage: {value: 101}}}
- {at: retries.attempts, value: {route: [*cart], retries: {retryOn: 5xx}}}
- {judge: envoy, at: redirect.redirectCode, value: {redirect: {uri: /new, redirectCode: 304}}}
- {judge: envoy, at: directResponse.status, value: {directResponse: {status: 600}}}
- {judge: envoy, at: headers.response.set.link, value: {route: [*cart], headers: {response: {set: {link: /a%20b%20c}}}}}

# Each is the only patch of an EnvoyFilter.
patches:
- {applyTo: CLUSTER, operation: MERGE, value: {connect_timeout: 1m500ms, lbPolicy: RANDOM, per_connection_buffer_limit_bytes: "64"}}
- applyTo: NETWORK_FILTER
  operation: MERGE
  value: {typed_config: {"@type": &manager type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager, xff_num_trusted_hops: 2}}
- {applyTo: HTTP_FILTER, operation: INSERT_FIRST, value: {name: a, typed_config: {"@type": type.googleapis.com/istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig}}}
- {applyTo: HTTP_FILTER, operation: INSERT_FIRST, value: {name: a, typed_config: {"@type": type.googleapis.com/stats.PluginConfig}}}
- {applyTo: NETWORK_FILTER, operation: ADD, value: {name: a, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.mysql_proxy.v3.MySQLProxy, stat_prefix: db}}}
- applyTo: HTTP_FILTER
  operation: INSERT_FIRST
  value: {name: a, typed_config: {"@type": type.googleapis.com/udpa.type.v1.TypedStruct, type_url: type.googleapis.com/io.istio.http.peer_metadata.Config, value: {any: 1}}}
- applyTo: EXTENSION_CONFIG
  operation: ADD
  value: {name: a, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm, config: {vm_config: {code: {remote: {http_uri: {uri: "oci://modules.test/a"}}}}}}}
- {applyTo: HTTP_FILTER, operation: REMOVE}
- {at: "", applyTo: CLUSTER, operation: MERGE}
- {at: typed_config.xff_num_trusted_hops, applyTo: NETWORK_FILTER, operation: MERGE, value: {typed_config: {"@type": *manager, xff_num_trusted_hops: -1}}}
- {at: typed_config.use_remote_address, applyTo: NETWORK_FILTER, operation: MERGE, value: {typed_config: {"@type": *manager, use_remote_address: "true"}}}
- {at: connect_timeout, applyTo: CLUSTER, operation: MERGE, value: {connect_timeout: {seconds: 5}}}
- {at: lb_policy, applyTo: CLUSTER, operation: MERGE, value: {lb_policy: random}}
- {at: domains, applyTo: VIRTUAL_HOST, operation: MERGE, value: {domains: a.test}}
- {at: typed_config, applyTo: HTTP_FILTER, operation: MERGE, value: {typed_config: {}}}
- {at: typed_config.@type, applyTo: HTTP_FILTER, operation: ADD, value: {name: a, typed_config: {"@type": type.googleapis.com/envoy.config.filter.http.lua.v2.Lua}}}
- {at: typed_config.@type, applyTo: HTTP_FILTER, operation: ADD, value: {name: a, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.lua.Lua}}}
- {judge: nobody, at: conect_timeout, applyTo: CLUSTER, operation: MERGE, value: {conect_timeout: 5s}}
- {judge: envoy, at: match, applyTo: HTTP_ROUTE, operation: INSERT_FIRST, value: {name: a, direct_response: {status: 200}}}
- {judge: envoy, at: direct_response.status, applyTo: HTTP_ROUTE, operation: MERGE, value: {direct_response: {status: 99}}}

# Whole specs, by kind. Their `at` starts at the object.
specs:
- {kind: PeerAuthentication, value: {selector: {matchLabels: {app: cart}}, portLevelMtls: {"80": {mode: STRICT}}}}
- {kind: PeerAuthentication, at: spec.mtls.mode, value: {mtls: {mode: strict}}}
- {kind: PeerAuthentication, at: spec.portLevelMtls, value: {portLevelMtls: {"80": {mode: STRICT}}}}
- {kind: AuthorizationPolicy, at: "spec.rules[0].form", value: {rules: [{form: [{source: {principals: [a]}}]}]}}
- {kind: RequestAuthentication, at: "spec.jwtRules[0].jwksUri", value: {jwtRules: [{issuer: a, jwksUri: keys.test/jwks}]}}
- {kind: DestinationRule, at: "spec.subsets[0].labels.version", value: {host: cart.test, subsets: [{name: one, labels: {version: 1}}]}}
- {kind: ServiceEntry, value: {hosts: [db.test], addresses: [2001:db8::, 2001:db8:1::]}}
- {kind: ServiceEntry, at: spec.endpoints, value: {hosts: [db.test], endpoints: [{address: 127.2.0.1}]}}
- {kind: ServiceEntry, at: "spec.ports[1].number", value: {hosts: [db.test], ports: [{name: a, number: 1}, {name: b, number: 1}]}}
- {kind: Gateway, at: "spec.servers[0].port.protocol", value: {servers: [{hosts: ["*"], port: {name: http, number: 80}}]}}
- {kind: WorkloadGroup, value: {template: {serviceAccount: vm}}}
- {kind: WorkloadEntry, at: spec.address, value: {serviceAccount: vm}}
- {kind: WasmPlugin, at: spec.url, value: {url: "ftp://modules.test/a.wasm"}}
- {kind: VirtualService, at: "spec.hosts[0]", value: {hosts: ["*"], http: [{route: [*cart]}]}}
- {kind: VirtualService, at: spec, value: {hosts: [cart.test]}}
