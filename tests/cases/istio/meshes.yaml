# Small meshes, each with the findings that it should get. In a case, `$` stands for its name.
#
# An object is `KIND NAMESPACE/NAME: SPEC`. A Service's `exportTo` becomes its annotation, and a VirtualService's `to` becomes
# one HTTP rule with that destination. The route under test is the VirtualService named `$`.
# `clients` are the namespaces whose proxies use it: sidecars run in shop (the default) and bank, and Gateway edge/in in edge.
# `works` says whether all of them get the route and its cluster from istiod.

# Ports
same-port:
  works: true
  objects:
    Service shop/$: &two {ports: [{name: grpc, port: 7000}, {name: http-metrics, port: 7001}]}
    Service shop/$-next: *two
    VirtualService shop/$: {hosts: [$], to: {host: $-next}}
missing-port:
  findings: [Error IST0112]
  objects:
    Service shop/$: *two
    Service shop/$-next: &other {ports: [{name: grpc, port: 7000}, {name: http, port: 8080}]}
    VirtualService shop/$: {hosts: [$], to: {host: $-next}}
matched-port:
  works: true
  objects:
    Service shop/$: *two
    Service shop/$-next: *other
    VirtualService shop/$: {hosts: [$], match: [{port: 7000}], to: {host: $-next}}
tcp-port:
  works: true
  objects:
    Service shop/$: {ports: [{name: grpc, port: 7000}, {name: http-db, appProtocol: tcp, port: 7002}]}
    Service shop/$-next: *other
    VirtualService shop/$: {hosts: [$], to: {host: $-next}}
other-sole-port:
  findings: [Error IST0112]
  objects:
    Service shop/$: &one {ports: [{name: http, port: 80}]}
    Service shop/$-next: &high {ports: [{name: http, port: 9080}]}
    VirtualService shop/$: {hosts: [$], to: {host: $-next}}
unregistered-host:
  findings: [Warning IST0112]
  objects:
    Service shop/$: *high
    VirtualService shop/$: {hosts: [$.test], to: {host: $}}
sole-port-at-gateway:
  works: true
  clients: [edge]
  objects:
    Service shop/$: *high
    VirtualService shop/$: &public {hosts: [$.test], gateways: [edge/in], to: {host: $}}
same-port-at-gateway:
  works: true
  clients: [edge]
  objects: {Service shop/$: *other, VirtualService shop/$: *public}
missing-port-at-gateway:
  findings: [Error IST0112]
  clients: [edge]
  objects: {Service shop/$: *two, VirtualService shop/$: *public}

# Wildcards
below-wildcard:
  findings: [Error IST0101]
  objects:
    ServiceEntry shop/$: &pool {hosts: ["*.$.test"], resolution: STATIC, ports: [{number: 80, name: http, protocol: HTTP}], endpoints: [{address: 127.2.0.1}]}
    VirtualService shop/$: {hosts: [$.test], to: {host: a.$.test, port: {number: 80}}}
whole-wildcard:
  works: true
  objects:
    ServiceEntry shop/$: *pool
    VirtualService shop/$: {hosts: [$.test], to: {host: "*.$.test"}}
wildcard-rule:
  works: true
  objects:
    Service $/web: *one
    DestinationRule $/all: {host: "*.$.svc.cluster.local", subsets: [{name: all}]}
    VirtualService shop/$: {hosts: [$.test], to: {host: web.$.svc.cluster.local, subset: all}}
rule-below-wildcard:
  findings: [Error IST0101, Warning IST0174]
  objects:
    ServiceEntry shop/$: *pool
    DestinationRule shop/$: {host: a.$.test, subsets: [{name: all}]}
    VirtualService shop/$: {hosts: [$.test], to: {host: "*.$.test", subset: all}}
narrower-rule:
  findings: [Error IST0101]
  objects:
    Service $/web: *one
    DestinationRule $/all: {host: "*.$.svc.cluster.local", subsets: [{name: all}]}
    DestinationRule $/web: {host: web}
    VirtualService shop/$: {hosts: [$.test], to: {host: web.$.svc.cluster.local, subset: all}}
narrower-route:
  works: true
  objects:
    Service shop/$: *one
    VirtualService bank/$-all: {hosts: ["*.$.test"], to: {host: $.shop.svc.cluster.local}}
    VirtualService shop/$: {hosts: [a.$.test], exportTo: [.], to: {host: $}}

# exportTo
exported-to-gateway:
  works: true
  clients: [edge]
  objects:
    Service shop/$: {<<: *one, exportTo: edge}
    VirtualService shop/$: *public
hidden-from-gateway:
  findings: [Error IST0101]
  clients: [edge]
  objects:
    Service shop/$: {<<: *one, exportTo: .}
    VirtualService shop/$: *public
rule-hidden-from-gateway:
  findings: [Error IST0101]
  clients: [edge]
  objects:
    Service shop/$: *one
    DestinationRule shop/$: {host: $, exportTo: [.], subsets: [{name: all}]}
    VirtualService shop/$: {<<: *public, to: {host: $, subset: all}}
route-hidden-from-gateway:
  findings: [Warning IST0132]
  clients: [edge]
  objects:
    Service shop/$: *one
    VirtualService shop/$: {<<: *public, exportTo: [.]}
sidecars-only-rule:
  works: true
  objects:
    Service shop/$: {<<: *one, exportTo: .}
    VirtualService shop/$: {<<: *public, gateways: [mesh, edge/in], match: [{gateways: [mesh]}]}
hidden-from-one:
  findings: [Error IST0101]
  clients: [shop, bank]
  objects:
    Service shop/$: {<<: *one, exportTo: .}
    VirtualService shop/$: {hosts: [$.test], exportTo: [., bank], to: {host: $}}
rule-elsewhere:
  findings: [Error IST0101]
  objects:
    Service shop/$: *one
    DestinationRule bank/$: {host: $.shop.svc.cluster.local, subsets: [{name: all}]}
    VirtualService shop/$: {hosts: [$], to: {host: $, subset: all}}
clients-own-rule:
  findings: [Error IST0101]
  objects:
    Service bank/$: *one
    DestinationRule bank/$: {host: $, subsets: [{name: all}]}
    DestinationRule shop/$: {host: $.bank.svc.cluster.local, exportTo: [.]}
    VirtualService shop/$: {hosts: [$.test], to: {host: $.bank.svc.cluster.local, subset: all}}
root-rule:
  works: true
  objects:
    Service bank/$: *one
    DestinationRule istio-system/$: {host: $.bank.svc.cluster.local, subsets: [{name: all}]}
    VirtualService shop/$: {hosts: [$.test], to: {host: $.bank.svc.cluster.local, subset: all}}
local-override:
  works: true
  findings: [Warning IST0109]
  objects:
    Service bank/$: *one
    VirtualService bank/$-all: {hosts: [$], to: {host: $}}
    VirtualService shop/$: {hosts: [$.bank.svc.cluster.local], exportTo: [.], to: {host: $.bank.svc.cluster.local}}
