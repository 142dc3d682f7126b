apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop}
spec: {selector: {app: cart}, ports: [{name: grpc, port: 7000}, {name: http-metrics, port: 7001}]}
---
apiVersion: v1
kind: Service
metadata: {name: cart-stable, namespace: shop}
spec: {selector: {app: cart-stable}, ports: [{name: grpc, port: 7000}, {name: http-metrics, port: 7001}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: cart, namespace: shop}
spec:
  hosts: [cart]
  http: [{route: [{destination: {host: cart-stable}}]}]
