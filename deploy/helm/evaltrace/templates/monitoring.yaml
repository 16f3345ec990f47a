{{- $name := include "evaltrace.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "evaltrace.labels" . | fromYaml) $monitoring.labels }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels:
      {{- include "evaltrace.labels" . | nindent 6 }}
      app.kubernetes.io/component: serve
  endpoints:
    - port: otlp-http
      interval: {{ quote $monitoring.interval }}
      authorization:
        credentials: {name: {{ quote .Values.existingSecret }}, key: EVALTRACE_TOKEN}
      {{- with .Values.serve.tlsSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ $name }}.{{ $.Release.Namespace }}.svc
        ca: {secret: {name: {{ quote . }}, key: ca.crt}}
      {{- end }}
{{- end }}
{{- with $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  groups: {{- required "monitoring.rules must be the generated rules.yaml." (fromYaml .).groups | toYaml | nindent 4 }}
{{- end }}
{{- with $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  {{ $name }}.json: {{ toJson . }}
{{- end }}
