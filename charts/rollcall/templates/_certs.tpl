{{- define "rollcall.certs.rules" }}
{{- $name := include "rollcall.name" . }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-ca], verbs: [get]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-tls], verbs: [get, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-ca], verbs: [create, patch]}
{{- end }}

{{/*
Under `helm template` and Argo CD, the chart cannot see the stored CA, and a new one would lock out every proxy. So a Job
makes the certificates in the cluster. Where hooks are applied like other objects, the pods wait for its Secret.
*/}}
{{- define "rollcall.certsJob" }}
{{- $name := include "rollcall.name" . }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-certs
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
  annotations: {{- toYaml $first | nindent 4 }}
{{- $rules := include "rollcall.certs.rules" . }}
{{- include "rollcall.grant" (dict "root" . "account" "certs" "annotations" $first "role" "certs" "namespace" .Release.Namespace "rules" $rules) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-certs
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
spec:
  # A Job cannot be changed, so it has to be gone before the next `kubectl apply`.
  ttlSecondsAfterFinished: 30
  template:
    metadata: {{- include "rollcall.podMetadata" (list . "certs") | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}-certs
      restartPolicy: Never
      {{- include "rollcall.pod" . | nindent 6 }}
      containers:
      - name: certs
        {{- include "rollcall.container" . | nindent 8 }}
        args:
        - certs
        - --namespace={{ .Release.Namespace }}
        - --name={{ $name }}
        {{- range include "rollcall.dnsNames" . | fromJsonArray }}
        - {{ print "--dns-name=" . | quote }}
        {{- end }}
{{- end }}
