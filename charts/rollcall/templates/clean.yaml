{{- define "rollcall.clean.clusterRules" }}
{{- include "rollcall.kindRules" (list . "" "get, list") }}
{{- include "rollcall.kindRules" (list . "/status" "patch") }}
{{- if (.Values.gatewayApi).enabled }}
- {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [delete]}
- {apiGroups: ["", discovery.k8s.io], resources: [services, endpointslices], resourceNames: [rollcall-beacon], verbs: [delete]}
{{- end }}
{{- end }}

{{- /* The release's own account and roles are gone by the time that this runs, so it brings its own. */}}
{{- if and (include "rollcall.deployed" .) .Values.clean.enabled }}
{{- $name := include "rollcall.name" . }}
{{- $root := include "rollcall.rootNamespace" . }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-clean
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
  annotations: {{- toYaml $first | nindent 4 }}
{{- $clean := dict "root" . "account" "clean" "annotations" $first }}
{{- include "rollcall.grant" (merge (dict "role" "clean" "rules" (include "rollcall.clean.clusterRules" .)) $clean) }}
{{- include "rollcall.grant" (merge (dict "role" "clean-wait" "namespace" $root "rules" "- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}") $clean) }}
{{- if .Values.istio.enabled }}
{{- /* Every beacon, since earlier values may have had the servers write others than the last did. */}}
{{- $all := list "telemetries" "authorizationpolicies" "envoyfilters" }}
{{- include "rollcall.grant" (merge (dict "role" "clean-mesh" "rules" (include "rollcall.beaconRules" (list $all "delete"))) $clean) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-clean
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata: {{- include "rollcall.podMetadata" (list . "clean") | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}-clean
      restartPolicy: Never
      {{- include "rollcall.pod" . | nindent 6 }}
      containers:
      - name: clean
        {{- include "rollcall.container" . | nindent 8 }}
        args:
        - clean
        # Helm does not wait for the servers' pods to end.
        - --wait-for-servers={{ add .Values.drainSeconds 80 }}s
        - --root-namespace={{ $root }}
        {{- if not .Values.istio.enabled }}
        - --skip-istio
        {{- end }}
        {{- if not (.Values.gatewayApi).enabled }}
        - --skip-gateway-api
        {{- end }}
        {{- range .Values.track }}
        - --track={{ . }}
        {{- end }}
{{- end }}
