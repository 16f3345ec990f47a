# docs/kubernetes.md is the guide.
image:
  repository: "" # Required. Build it from the Dockerfile.
  tag: "" # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of each contract, by a file name without `.yaml`. The first in alphabetical order has the runs that name no feature.
contracts: {}
# Other files to put beside them, such as the modules of `python` rules, by their whole names.
files: {}

# Required. A Secret whose keys become variables: EVALTRACE_TOKEN, EVALTRACE_DIGEST_KEY, and any of
# EVALTRACE_STORE and OTEL_EXPORTER_OTLP_HEADERS.
existingSecret: ""

store:
  url: "" # Such as valkey://valkey:6379. If it holds a password, put it in the Secret and set `inSecret`.
  inSecret: false

serve:
  replicas: 1 # More than one needs a store, or a Collector in front that routes by trace id.
  routedByTraceId: false
  forward: [] # Where redacted traces go. With none, runs are only graded and counted.
  maxMemoryMb: 256
  maxRequestMb: 16
  drainSeconds: 25
  extraArgs: []
  env: []
  tlsSecret: "" # Of the type kubernetes.io/tls.
  maxUnavailable: 1
  resources:
    requests: {cpu: 500m, memory: 768Mi}
    limits: {memory: 1Gi}

rollout:
  enabled: false
  serviceName: "" # The host that the generated Argo and Flagger manifests call, such as evaltrace-support.
  prometheus: ""
  tlsSecret: ""
  storage: 1Gi
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}

monitoring:
  serviceMonitor: false # It and `rules` need the Prometheus Operator.
  interval: 30s
  labels: {} # By which your Prometheus picks up both.
  rules: "" # The text of the generated rules.yaml.
  dashboard: "" # The text of the generated dashboard, for Grafana's sidecar.

nodeSelector: {}
tolerations: []
