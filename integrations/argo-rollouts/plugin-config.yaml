# The controller reads this at its start. The location can also be an https URL, with a sha256 beside it.
apiVersion: v1
kind: ConfigMap
metadata: {name: argo-rollouts-config, namespace: argo-rollouts}
data:
  trafficRouterPlugins: |
    - name: rollcall/wait
      location: file:///plugins/rollcall-rollouts-plugin
