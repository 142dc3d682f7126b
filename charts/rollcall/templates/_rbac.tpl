{{/* Takes the root, a suffix such as "/status", and verbs: a rule for each kind of `track`. */}}
{{- define "rollcall.trackedRules" -}}
{{- $suffix := index . 1 }}
{{- $verbs := index . 2 }}
{{- range (first .).Values.track }}
{{- $parts := splitn "." 2 . }}
- {apiGroups: [{{ quote $parts._1 }}], resources: [{{ print $parts._0 $suffix | quote }}], verbs: [{{ $verbs }}]}
{{- end }}
{{- end }}

{{/* The same, for every kind that gets conditions. */}}
{{- define "rollcall.kindRules" -}}
{{- $suffix := index . 1 }}
{{- $verbs := index . 2 }}
- {apiGroups: [rollcall.dev], resources: [xdsconfigs{{ $suffix }}], verbs: [{{ $verbs }}]}
{{- include "rollcall.trackedRules" . }}
{{- if (first .).Values.istio.enabled }}
- apiGroups: [networking.istio.io, security.istio.io, telemetry.istio.io, extensions.istio.io]
  resources: ["*{{ $suffix }}"]
  verbs: [{{ $verbs }}]
{{- end }}
{{- if ((first .).Values.gatewayApi).enabled }}
{{- $routes := list "gateways" "httproutes" "grpcroutes" "tcproutes" "tlsroutes" "udproutes" }}
{{- $policies := list "backendtrafficpolicies" "clienttrafficpolicies" "envoyextensionpolicies" "envoypatchpolicies" "securitypolicies" }}
{{- range $group, $kinds := dict "gateway.networking.k8s.io" $routes "gateway.envoyproxy.io" $policies }}
- {apiGroups: [{{ $group }}], resources: [{{ join (print $suffix ", ") $kinds }}{{ $suffix }}], verbs: [{{ $verbs }}]}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a list of the beacons' resources, and verbs: a rule for each. */}}
{{- define "rollcall.beaconRules" -}}
{{- $groups := dict "telemetries" "telemetry" "authorizationpolicies" "security" "envoyfilters" "networking" }}
{{- range first . }}
- {apiGroups: [{{ get $groups . }}.istio.io], resources: [{{ . }}], resourceNames: [rollcall-beacon], verbs: [{{ last $ }}]}
{{- end }}
{{- end }}

{{/*
Grants `rules` to the service account NAME-`account`, by a role named NAME-`role`: in `namespace`, or else everywhere.
It also takes `root`, and optional `annotations`.
*/}}
{{- define "rollcall.grant" -}}
{{- $name := include "rollcall.name" .root }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := merge (pick . "namespace" "annotations") (dict "name" (printf "%s-%s" $name .role) "labels" (include "rollcall.labels" .root | fromYaml)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
{{ trim .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-{{ .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}
