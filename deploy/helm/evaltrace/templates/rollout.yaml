{{- if .Values.rollout.enabled }}
{{- $name := include "evaltrace.name" . }}
{{- $rollout := .Values.rollout }}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty $rollout.tlsSecret)) }}
# One pod, since a rollout's state is one file.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-rollout
  labels: {{- include "evaltrace.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ required "Set rollout.serviceName to the host that the generated manifests call." $rollout.serviceName | quote }}
  selector:
    matchLabels: &rollout
      {{- include "evaltrace.labels" . | nindent 6 }}
      app.kubernetes.io/component: rollout
  template:
    metadata:
      labels: *rollout
    spec:
      {{- include "evaltrace.pod" . | nindent 6 }}
      containers:
        - name: rollout
          {{- include "evaltrace.container" . | nindent 10 }}
          args:
            - rollout
            - serve
            - --host=0.0.0.0
            {{- if $rollout.tlsSecret }}
            - --tls-cert=/etc/tls/tls.crt
            - --tls-key=/etc/tls/tls.key
            {{- end }}
          env:
            - {name: EVALTRACE_ROLLOUT_STATE, value: /var/lib/evaltrace/rollout.json}
            - {name: EVALTRACE_PROMETHEUS, value: {{ required "Set rollout.prometheus to its URL." $rollout.prometheus | quote }}}
          ports: [{name: http, containerPort: 8470}]
          livenessProbe: {httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}, initialDelaySeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}, timeoutSeconds: 5}
          resources: {{ toJson $rollout.resources }}
          volumeMounts:
            - {name: contracts, mountPath: /etc/evaltrace, readOnly: true}
            - {name: state, mountPath: /var/lib/evaltrace}
            - {name: tmp, mountPath: /tmp}
            {{- if $rollout.tlsSecret }}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: contracts, secret: {secretName: {{ $name }}-contracts}}
        - {name: tmp, emptyDir: {}}
        {{- with $rollout.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $rollout.storage }}}}
        {{- with $rollout.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ quote $rollout.serviceName }}
  labels: &rollout
    {{- include "evaltrace.labels" . | nindent 4 }}
    app.kubernetes.io/component: rollout
spec:
  selector: *rollout
  ports: [{name: http, port: 8470, targetPort: http}]
{{- end }}
