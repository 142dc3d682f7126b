# The port that the proxies serve on. Its routes come from routes.yaml.
apiVersion: rollcall.dev/v1alpha1
kind: XdsConfig
metadata:
  name: listener
spec:
  selector:
    matchLabels: {app: web}
  resources:
  - "@type": type.googleapis.com/envoy.config.listener.v3.Listener
    name: web
    address:
      socket_address: {address: 127.0.0.1, port_value: 10000}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: web
          rds:
            route_config_name: shop
            config_source: {ads: {}}
          http_filters:
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
