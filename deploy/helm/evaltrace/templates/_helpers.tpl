{{- define "evaltrace.name" -}}
{{ ternary .Release.Name (printf "%s-evaltrace" .Release.Name) (contains "evaltrace" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "evaltrace.labels" -}}
app.kubernetes.io/name: evaltrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "evaltrace.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false {{- /* A Service named evaltrace would set variables that look like our own. */}}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "evaltrace.container" -}}
image: {{ printf "%s:%s" (required "Set image.repository to an image built from the Dockerfile." .Values.image.repository) (default .Chart.AppVersion .Values.image.tag | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
envFrom:
  - secretRef:
      name: {{ required "Set existingSecret to a Secret that holds EVALTRACE_TOKEN and EVALTRACE_DIGEST_KEY." .Values.existingSecret | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
