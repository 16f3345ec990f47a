{{- if not .Values.contracts }}
{{- fail "Give a contract: --set-file contracts.main=contract.yaml" }}
{{- end }}
# A Secret, since a contract's literals are secret.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "evaltrace.name" . }}-contracts
  labels: {{- include "evaltrace.labels" . | nindent 4 }}
data:
  {{- range $name, $text := .Values.contracts }}
  {{ printf "%s.yaml" $name | quote }}: {{ b64enc $text }}
  {{- end }}
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ b64enc $text }}
  {{- end }}
