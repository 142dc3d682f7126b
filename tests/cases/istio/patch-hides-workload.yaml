apiVersion: apps/v1
kind: Deployment
metadata: {name: door, namespace: shop}
spec: {template: {metadata: {labels: {app: door}}, spec: {containers: [{name: proxy, image: proxy}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: door, namespace: shop}
spec: {template: {spec: {securityContext: {runAsNonRoot: true}}}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: door, namespace: shop}
spec:
  selector: {app: door}
  servers: [{port: {number: 80, name: http, protocol: HTTP}, hosts: ["*"]}]
