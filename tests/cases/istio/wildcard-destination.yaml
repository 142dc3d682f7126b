apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: pool, namespace: shop}
spec:
  hosts: ["*.pool.test"]
  resolution: STATIC
  ports: [{number: 80, name: http, protocol: HTTP}]
  endpoints: [{address: 127.0.0.1}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: pool, namespace: shop}
spec:
  hosts: [front.test]
  http: [{route: [{destination: {host: a.pool.test, port: {number: 80}}}]}]
