apiVersion: apps/v1
kind: Deployment
metadata: {name: envoy-gateway}
spec:
  template:
    spec:
      containers:
      # This keeps it first, which is the one that `kubectl logs` shows.
      - name: envoy-gateway
      - name: rollcall-relay
        image: rollcall
        args:
        - relay
        - --report-addr=rollcall.rollcall-system.svc:18001
        - --tls-ca=/etc/rollcall/ca.crt
        - --token-file=/var/run/secrets/rollcall/token
        - --log-format=json
        ports:
        - {name: relay, containerPort: 18010}
        readinessProbe:
          tcpSocket: {port: relay}
          periodSeconds: 2
        resources:
          requests: {cpu: 50m, memory: 64Mi}
          limits: {memory: 1Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: certs, mountPath: /certs, readOnly: true}
        - {name: rollcall-ca, mountPath: /etc/rollcall, readOnly: true}
        - {name: rollcall-token, mountPath: /var/run/secrets/rollcall, readOnly: true}
      volumes:
      # Without it the relay cannot report, and relays all the same.
      - name: rollcall-ca
        configMap: {name: rollcall-ca, optional: true}
      - name: rollcall-token
        projected:
          sources:
          - serviceAccountToken: {path: token, audience: rollcall}
