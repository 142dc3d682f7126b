{{- define "rollcall.server.clusterRules" }}
{{- include "rollcall.kindRules" (list . "" "get, list, watch") }}
{{- if .Values.status.enabled }}
{{- include "rollcall.kindRules" (list . "/status" "patch") }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [xdsconfigs.rollcall.dev], verbs: [get]}
{{- with .Values.track }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: {{ toJson . }}, verbs: [get, list, watch]}
{{- end }}
{{- if not (and (has "grpc" .Values.insecure) (has "http" .Values.insecure)) }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
{{- if (.Values.endpointsFrom).enabled }}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- end }}
{{- if .Values.istio.enabled }}
- {apiGroups: [""], resources: [services, pods, namespaces], verbs: [list, watch]}
{{- end }}
{{- if (.Values.gatewayApi).enabled }}
- {apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods, namespaces], verbs: [list, watch]}
{{- end }}
{{- end }}

{{- define "rollcall.server.stateRules" }}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, create, patch, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch, delete]}
{{- end }}

{{- define "rollcall.server.istiodRules" }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [get]}
{{- if not .Values.istio.clusterTrustBundle }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "rollcall.istiodConfigMap" . | quote }}], verbs: [get]}
{{- end }}
{{- end }}

{{- if include "rollcall.deployed" . }}
{{- /* Not plain "rollcall": that is the account of a server that was set up by hand. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "rollcall.name" . }}-server
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
{{- $server := dict "root" . "account" "server" }}
{{- include "rollcall.grant" (merge (dict "role" "server" "rules" (include "rollcall.server.clusterRules" .)) $server) }}
{{- include "rollcall.grant" (merge (dict "role" "state" "namespace" (include "rollcall.rootNamespace" .) "rules" (include "rollcall.server.stateRules" .)) $server) }}
{{- range .Values.secretNamespaces }}
{{- if eq . (include "rollcall.rootNamespace" $) }}
{{- fail (printf "secretNamespaces has the root namespace, %s, whose Secrets are never served" .) }}
{{- end }}
{{- include "rollcall.grant" (merge (dict "role" "secrets" "namespace" . "rules" `- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}`) $server) }}
{{- end }}
{{- if .Values.istio.enabled }}
{{- include "rollcall.grant" (merge (dict "role" "istiod" "namespace" .Release.Namespace "rules" (include "rollcall.server.istiodRules" .)) $server) }}
{{- end }}
{{- end }}
