# A cluster and its endpoints.
apiVersion: rollcall.dev/v1alpha1
kind: XdsConfig
metadata:
  name: checkout
spec:
  selector:
    matchLabels: {app: web}
  resources:
  - "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: checkout
    connect_timeout: 1s
    lb_policy: ROUND_ROBIN
    type: EDS
    eds_cluster_config:
      eds_config: {ads: {}}
  - "@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
    cluster_name: checkout
    endpoints:
    - lb_endpoints:
      - endpoint:
          address:
            socket_address: {address: 127.0.0.1, port_value: 8080}
