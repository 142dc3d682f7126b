{{- /* `rollcall wait -f` does not know the root namespace, so it lists the Leases of this one name in all. */}}
{{- if include "rollcall.deployed" . }}
{{- $name := printf "%s-kinds" (include "rollcall.name" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rollcall-kinds], verbs: [list]}
{{- with .Values.trackReaders }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "rollcall.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
{{- range . }}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
{{- end }}
{{- end }}
{{- end }}
