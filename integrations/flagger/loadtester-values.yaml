# Values for Flagger's loadtester chart. canary.yaml needs this release name and namespace:
#   helm install flagger-loadtester flagger/loadtester -n shop -f loadtester-values.yaml
serviceAccountName: rollcall-gate
volumes:
- name: rollcall
  projected:
    sources:
    - serviceAccountToken: {path: token, audience: rollcall}
    - configMap: {name: rollcall-ca}
volumeMounts:
- {name: rollcall, mountPath: /var/run/secrets/rollcall, readOnly: true}
