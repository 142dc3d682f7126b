# Sends /checkout to the cluster in checkout.yaml, and answers everything else itself.
apiVersion: rollcall.dev/v1alpha1
kind: XdsConfig
metadata:
  name: routes
spec:
  selector:
    matchLabels: {app: web}
  resources:
  - "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
    name: shop
    virtual_hosts:
    - name: shop
      domains: ["*"]
      routes:
      - match: {prefix: /checkout}
        route: {cluster: checkout}
      - match: {prefix: /}
        direct_response:
          status: 200
          body: {inline_string: "shop v1\n"}
