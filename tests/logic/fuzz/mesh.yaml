apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {istio-injection: enabled}}}
- apiVersion: v1
  kind: Service
  metadata: {name: cart, namespace: shop, annotations: {networking.istio.io/exportTo: ".,edge"}}
  spec: {selector: &cart {app: cart}, ports: [{name: http, port: 80, targetPort: 8080}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: cart-1, namespace: shop, labels: {<<: *cart, version: blue}}
  spec: {serviceAccountName: cart, containers: [{name: istio-proxy}]}
- apiVersion: networking.istio.io/v1
  kind: Gateway
  metadata: {name: edge, namespace: shop}
  spec:
    selector: *cart
    servers:
    - {port: {number: 80, name: http, protocol: HTTP}, hosts: ["shop/*.example.com", "*"]}
    - {port: {number: 443, name: https, protocol: HTTPS}, hosts: [shop.example.com], tls: {mode: SIMPLE, credentialName: shop}}
- apiVersion: networking.istio.io/v1
  kind: VirtualService
  metadata: {name: cart, namespace: shop}
  spec:
    hosts: [cart, shop.example.com]
    gateways: [mesh, shop/edge]
    exportTo: ["*"]
    http:
    - match: [{uri: {prefix: /cart}, headers: {x-user: {regex: "a.*"}}, port: 80}]
      route: [{destination: {host: cart.shop.svc.cluster.local, subset: blue, port: {number: 80}}, weight: 100}]
      mirror: {host: pay.example.com}
    - {match: [{uri: {exact: /cart/1}}], delegate: {name: cart, namespace: shop}}
    tcp: [{route: [{destination: {host: cart}}]}]
- apiVersion: networking.istio.io/v1
  kind: DestinationRule
  metadata: {name: cart, namespace: shop}
  spec:
    host: cart
    trafficPolicy: {tls: {mode: SIMPLE}, portLevelSettings: [{port: {number: 80}, tls: {mode: MUTUAL}}]}
    subsets: [{name: blue, labels: {version: blue}}]
- apiVersion: networking.istio.io/v1
  kind: ServiceEntry
  metadata: {name: pay, namespace: shop}
  spec: {hosts: ["*.example.com"], ports: [{number: 443, name: tls, protocol: TLS}], resolution: NONE}
- apiVersion: networking.istio.io/v1
  kind: Sidecar
  metadata: {name: cart, namespace: shop}
  spec: {workloadSelector: {labels: *cart}, egress: [{hosts: ["./*"]}]}
- apiVersion: security.istio.io/v1
  kind: AuthorizationPolicy
  metadata: {name: cart, namespace: shop}
  spec:
    selector: {matchLabels: *cart}
    rules: [{from: [{source: {namespaces: ["sh*"], principals: [cluster.local/ns/shop/sa/cart]}}]}]
