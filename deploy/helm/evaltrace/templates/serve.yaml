{{- $name := include "evaltrace.name" . }}
{{- $serve := .Values.serve }}
{{- if and (gt (int $serve.replicas) 1) (not (or .Values.store.url .Values.store.inSecret $serve.routedByTraceId)) }}
{{- fail "Several replicas would each see part of a run. Set store.url, store.inSecret or serve.routedByTraceId." }}
{{- end }}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty $serve.tlsSecret)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "evaltrace.labels" . | nindent 4 }}
spec:
  replicas: {{ int $serve.replicas }}
  selector:
    matchLabels: &serve
      {{- include "evaltrace.labels" . | nindent 6 }}
      app.kubernetes.io/component: serve
  template:
    metadata:
      labels: *serve
      annotations:
        checksum/contracts: {{ list .Values.contracts .Values.files | toJson | sha256sum }}
    spec:
      {{- include "evaltrace.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add (int $serve.drainSeconds) 10 }}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: *serve}}
      containers:
        - name: serve
          {{- include "evaltrace.container" . | nindent 10 }}
          args:
            - serve
            {{- range $contract := keys .Values.contracts | sortAlpha }}
            - {{ printf "--contract=/etc/evaltrace/%s.yaml" $contract | quote }}
            {{- end }}
            - --host=0.0.0.0
            - --max-memory-mb={{ int $serve.maxMemoryMb }}
            - --max-request-mb={{ int $serve.maxRequestMb }}
            - --drain-seconds={{ int $serve.drainSeconds }}
            {{- range $serve.forward }}
            - {{ printf "--forward=%s" . | quote }}
            {{- else }}
            - --no-forward
            {{- end }}
            {{- with .Values.store.url }}
            - {{ printf "--store=%s" . | quote }}
            {{- end }}
            {{- if $serve.tlsSecret }}
            - --tls-cert=/etc/tls/tls.crt
            - --tls-key=/etc/tls/tls.key
            {{- end }}
            {{- range $serve.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson $serve.env }}
          ports:
            - {name: otlp-http, containerPort: 4318}
            - {name: otlp-grpc, containerPort: 4317}
          startupProbe: {httpGet: {path: /healthz, port: otlp-http, scheme: {{ $scheme }}}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /healthz, port: otlp-http, scheme: {{ $scheme }}}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: otlp-http, scheme: {{ $scheme }}}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson $serve.resources }}
          volumeMounts:
            - {name: contracts, mountPath: /etc/evaltrace, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $serve.tlsSecret }}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: contracts, secret: {secretName: {{ $name }}-contracts}}
        - {name: tmp, emptyDir: {}}
        {{- with $serve.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: &serve
    {{- include "evaltrace.labels" . | nindent 4 }}
    app.kubernetes.io/component: serve
spec:
  selector: *serve
  {{- if $serve.routedByTraceId }}
  clusterIP: None # The Collector needs each replica's address.
  {{- end }}
  ports:
    - {name: otlp-http, port: 4318, targetPort: otlp-http}
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: &serve
    {{- include "evaltrace.labels" . | nindent 4 }}
    app.kubernetes.io/component: serve
spec:
  maxUnavailable: {{ $serve.maxUnavailable }}
  selector: {matchLabels: *serve}
