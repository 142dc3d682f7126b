{{- if and (include "rollcall.deployed" .) (not .Values.tls.existingSecret) }}
{{- $name := include "rollcall.name" . }}
{{- $dnsNames := include "rollcall.dnsNames" . | fromJsonArray }}
{{- if .Values.tls.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
spec:
  secretName: {{ include "rollcall.tlsSecret" . }}
  dnsNames: {{ toJson $dnsNames }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson .Values.tls.certManager.issuerRef }}
{{- else if not (lookup "v1" "Service" "default" "kubernetes") }}
{{- include "rollcall.certsJob" . }}
{{- else }}
{{- /*
What the cluster already has is kept, or each upgrade would lock out every proxy. Nothing renews the serving certificate
between upgrades, so it lasts as long as the CA, whose key is no harder to reach.
*/}}
{{- $days := 3650 }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" $name) }}
{{- $ca := "" }}
{{- if $stored }}
{{- $ca = buildCustomCert (get $stored.data "tls.crt") (get $stored.data "tls.key") }}
{{- else }}
{{- $ca = genCAWithKey (printf "%s-ca" $name) $days (genPrivateKey "ecdsa") }}
{{- end }}
{{- $issuedFor := list $ca.Cert $dnsNames | toJson | sha256sum }}
{{- $serving := lookup "v1" "Secret" .Release.Namespace (include "rollcall.tlsSecret" .) }}
{{- if ne (dig "metadata" "annotations" "rollcall.dev/issued-for" "" $serving) $issuedFor }}
{{- $new := genSignedCertWithKey $name nil $dnsNames $days $ca (genPrivateKey "ecdsa") }}
{{- $serving = dict "data" (dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key)) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-ca
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
  annotations:
    # The proxies' certificates outlive the release.
    helm.sh/resource-policy: keep
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "rollcall.tlsSecret" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
  annotations:
    rollcall.dev/issued-for: {{ quote $issuedFor }}
type: kubernetes.io/tls
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ get $serving.data "tls.crt" }}
  tls.key: {{ get $serving.data "tls.key" }}
---
# For callers, who should need no right to a Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-ca
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
data:
  ca.crt: {{ quote $ca.Cert }}
{{- end }}
{{- end }}
