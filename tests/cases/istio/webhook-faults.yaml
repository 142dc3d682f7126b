apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop}
spec: {selector: {app: cart}, ports: [{name: http, port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: cart-next, namespace: shop}
spec: {selector: {app: cart-next}, ports: [{name: http, port: 80}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: no-action, namespace: shop}
spec:
  hosts: [a.shop.test]
  http: [{match: [{uri: {prefix: /old}}]}, {route: [{destination: {host: cart}}]}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: no-weights, namespace: shop}
spec:
  hosts: [b.shop.test]
  http: [{route: [{destination: {host: cart}}, {destination: {host: cart-next}}]}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: misspelt, namespace: shop}
spec:
  hosts: [c.shop.test]
  http: [{timeout: 5, retires: {attempts: 3}, route: [{destination: {host: cart}}]}]
