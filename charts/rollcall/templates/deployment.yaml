{{- if include "rollcall.deployed" . }}
{{- $name := include "rollcall.name" . }}
{{- $ports := include "rollcall.ports" . | fromYaml }}
{{- $isIPv6 := eq (include "rollcall.ipFamily" .) "IPv6" }}
{{- $root := include "rollcall.rootNamespace" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "rollcall.selector" . | nindent 6 }}
  template:
    metadata: {{- include "rollcall.podMetadata" (list . "server") | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}-server
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 20 }}
      {{- include "rollcall.pod" . | nindent 6 }}
      topologySpreadConstraints:
      {{- with .Values.topologySpreadConstraints }}
      {{- toYaml . | nindent 6 }}
      {{- else }}
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "rollcall.selector" $ | nindent 12 }}
      {{- end }}
      {{- end }}
      containers:
      - name: rollcall
        {{- include "rollcall.container" . | nindent 8 }}
        args:
        - serve
        {{- range $door, $port := $ports }}
        - --{{ $door }}-addr={{ ternary "[::]" "0.0.0.0" $isIPv6 }}:{{ $port }}
        {{- end }}
        - --advertise-addr=[$(POD_IP)]:{{ $ports.grpc }}
        - --pod-name=$(POD_NAME)
        {{- /* An owner in another namespace counts as gone, and the member Lease would be collected at once. */}}
        {{- if eq $root .Release.Namespace }}
        - --pod-uid=$(POD_UID)
        {{- end }}
        - --root-namespace={{ $root }}
        - --drain-time={{ .Values.drainSeconds }}s
        - --tls-cert=/etc/rollcall/tls/tls.crt
        - --tls-key=/etc/rollcall/tls/tls.key
        - --tls-ca=/etc/rollcall/tls/ca.crt
        - --tls-server-name={{ include "rollcall.host" . }}
        - --token-file=/var/run/secrets/rollcall/token
        {{- with .Values.insecure }}
        - --insecure={{ join "," . }}
        {{- end }}
        {{- range .Values.track }}
        - --track={{ . }}
        {{- end }}
        {{- range .Values.secretNamespaces }}
        - --secret-namespace={{ . }}
        {{- end }}
        {{- if (.Values.gatewayApi).enabled }}
        - --gateway-api
        {{- end }}
        {{- if .Values.status.kstatus }}
        - --kstatus
        {{- end }}
        {{- with .Values.istio }}
        {{- if .enabled }}
        {{- range include "rollcall.istiodServices" $ | fromJsonArray }}
        - --istiod-service={{ $.Release.Namespace }}/{{ . }}
        {{- end }}
        - --istiod-token-file=/var/run/secrets/rollcall/istio-token
        {{- if .clusterTrustBundle }}
        - --istiod-ca-file=/var/run/secrets/rollcall/istio-root-cert.pem
        {{- else }}
        - --istiod-ca-configmap={{ include "rollcall.istiodConfigMap" $ }}
        {{- end }}
        {{- with .serverName }}
        - --istiod-server-name={{ . }}
        {{- end }}
        - --istio-namespace={{ include "rollcall.meshRootNamespace" $ }}
        - --cluster-domain={{ $.Values.clusterDomain }}
        {{- with .revisions }}
        - --istio-revision={{ join "," . }}
        {{- end }}
        {{- range .ignoreProxies }}
        - --ignore-proxies={{ . }}
        {{- end }}
        {{- if .readOnly }}
        - --istio-read-only
        {{- end }}
        {{- if not .resend }}
        - --istio-resend=false
        {{- end }}
        {{- end }}
        {{- end }}
        - --log-format={{ .Values.log.format }}
        - {{ print "--log-level=" .Values.log.level | quote }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
        - {name: ROLLCALL_ENABLE_STATUS, value: {{ quote .Values.status.enabled }}}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        {{- range $door, $port := $ports }}
        - {name: {{ $door }}, containerPort: {{ $port }}}
        {{- end }}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        volumeMounts:
        - {name: tls, mountPath: /etc/rollcall/tls, readOnly: true}
        - {name: tokens, mountPath: /var/run/secrets/rollcall, readOnly: true}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
      - name: tls
        secret:
          secretName: {{ include "rollcall.tlsSecret" . | quote }}
          # Named, so that the kubelet says which one a Secret lacks.
          items:
          {{- range list "tls.crt" "tls.key" "ca.crt" }}
          - {key: {{ . }}, path: {{ . }}}
          {{- end }}
      - name: tokens
        projected:
          sources:
          - serviceAccountToken: {path: token, audience: rollcall, expirationSeconds: 3600}
          {{- if .Values.istio.enabled }}
          - serviceAccountToken: {path: istio-token, audience: {{ .Values.istio.audience | default "istio-ca" | quote }}, expirationSeconds: 3600}
          {{- with .Values.istio.clusterTrustBundle }}
          - clusterTrustBundle: {path: istio-root-cert.pem, name: {{ quote . }}}
          {{- end }}
          {{- end }}
      {{- with .Values.extraVolumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "rollcall.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "rollcall.selector" . | nindent 6 }}
{{- end }}
{{- end }}
