{{/* Not empty if the servers are deployed. `--reuse-values` on a release of chart 0.1 gives no values at all. */}}
{{- define "rollcall.deployed" -}}
{{- if (.Values.server).enabled -}}
{{- if not .Values.tls }}{{ fail "the chart's defaults are missing: use --reset-then-reuse-values in place of --reuse-values" }}{{ end -}}
true
{{- end -}}
{{- end }}

{{/* Short enough for the longest suffix. */}}
{{- define "rollcall.name" -}}
{{- $name := ternary .Release.Name (printf "rollcall-%s" .Release.Name) (hasPrefix "rollcall" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimAll "-" -}}
{{- end }}

{{- define "rollcall.host" -}}
{{ include "rollcall.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "rollcall.dnsNames" -}}
{{- $name := include "rollcall.name" . -}}
{{- $host := include "rollcall.host" . -}}
{{- $own := list $host (printf "%s.%s" $host .Values.clusterDomain) (printf "%s.%s" $name .Release.Namespace) $name -}}
{{- concat $own .Values.tls.extraDnsNames | uniq | toJson -}}
{{- end }}

{{- define "rollcall.rootNamespace" -}}
{{ .Values.rootNamespace | default .Release.Namespace }}
{{- end }}

{{- define "rollcall.meshRootNamespace" -}}
{{ .Values.istio.meshRootNamespace | default .Release.Namespace }}
{{- end }}

{{/* As a JSON list. */}}
{{- define "rollcall.istiodServices" -}}
{{- $service := .Values.istio.service -}}
{{ ternary (list $service) $service (kindIs "string" $service) | toJson }}
{{- end }}

{{- define "rollcall.istiodConfigMap" -}}
{{ .Values.istio.caConfigMap | default "istio-ca-root-cert" }}
{{- end }}

{{/* Not empty if the cluster has ValidatingAdmissionPolicy. */}}
{{- define "rollcall.hasAdmissionPolicies" -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end -}}
{{- end }}

{{- define "rollcall.ipFamily" -}}
{{- if .Values.ipFamily -}}
{{ .Values.ipFamily }}
{{- else -}}
{{ lookup "v1" "Service" "default" "kubernetes" | dig "spec" "ipFamilies" (list "IPv4") | first }}
{{- end -}}
{{- end }}

{{- define "rollcall.ports" -}}
{xds: 18000, grpc: 18001, http: 18002, metrics: 18003}
{{- end }}

{{- define "rollcall.labels" -}}
app.kubernetes.io/name: rollcall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Picks the servers' pods, and not the one that cleans. */}}
{{- define "rollcall.selector" -}}
app.kubernetes.io/name: rollcall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end }}

{{/* Takes the root and a component. A sidecar or a ztunnel would hide who calls, and a sidecar would keep a Job from ending. */}}
{{- define "rollcall.podMetadata" -}}
{{- $root := first . -}}
{{- $own := set (include "rollcall.labels" $root | fromYaml) "app.kubernetes.io/component" (last .) -}}
labels: {{- merge $own $root.Values.podLabels (dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none") | toYaml | nindent 2 }}
{{- with $root.Values.podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the servers' pods and the one that cleans have in common. */}}
{{- define "rollcall.pod" -}}
# Links would set variables that start with ROLLCALL_, as flags do.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "rollcall.container" -}}
{{- with .Values.image -}}
{{- $version := ternary (printf "@%s" .digest) (printf ":%s" (.tag | default $.Chart.AppVersion)) (not (empty .digest)) -}}
image: {{ print .repository $version | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* cert-manager's has a name of its own, since Helm deletes the other when a release changes over. */}}
{{- define "rollcall.tlsSecret" -}}
{{- $suffix := ternary "tls" "issued" (empty .Values.tls.certManager.issuerRef) -}}
{{ .Values.tls.existingSecret | default (printf "%s-%s" (include "rollcall.name" .) $suffix) }}
{{- end }}
