# ShopFlow -> Collector -> evaltrace serve -> Jaeger, watched by Prometheus, Alertmanager and Grafana.
# docs/compose.md is the guide. Every port is on loopback, and the default secrets are for trying it out only.
name: evaltrace

x-secrets: &secrets
  EVALTRACE_TOKEN: ${EVALTRACE_TOKEN:-token-for-trying-it-out}
  EVALTRACE_DIGEST_KEY: ${EVALTRACE_DIGEST_KEY:-digest-key-for-trying-it-out}

x-often: &often
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 20s

x-shopflow: &shopflow
  build: .
  environment: *secrets
  healthcheck:
    <<: *often
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/healthz')"]

x-evaltrace: &evaltrace
  build: .
  command:
    [serve, -c, /app/fixtures/contract.yaml, --host, 0.0.0.0, --open-metrics, --forward, "http://jaeger:4318/v1/traces"]
  environment: *secrets
  stop_grace_period: 30s
  networks:
    default:
      aliases: [evaltrace-metrics] # Prometheus scrapes every container of this name.
  depends_on:
    jaeger: {condition: service_healthy}
  healthcheck:
    <<: *often
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4318/readyz')"]

x-collector: &collector
  image: otel/opentelemetry-collector-contrib:0.156.0
  command: [--config=/etc/collector.yaml]
  healthcheck:
    <<: *often
    # The image holds no HTTP client, so this proves only that the configuration loads. Port 13133 tells the rest.
    test: [CMD, /otelcol-contrib, validate, --config=/etc/collector.yaml]

services:
  shopflow:
    <<: *shopflow
    command: [demo, --serve, --host, 0.0.0.0, --rate, "15", --otlp, "http://collector:4318"]
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      collector: {condition: service_healthy}

  shopflow-canary:
    <<: *shopflow
    command: [demo, --serve, --host, 0.0.0.0, --rate, "5", --variant, canary, --otlp, "http://collector:4318"]
    ports: ["127.0.0.1:9465:9464"]
    depends_on:
      collector: {condition: service_healthy}

  collector:
    <<: *collector
    environment: *secrets
    volumes: ["./exporters/collector-gateway.yaml:/etc/collector.yaml:ro"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318", "127.0.0.1:13133:13133"]
    depends_on:
      evaltrace: {condition: service_healthy}

  evaltrace: *evaltrace

  jaeger:
    image: quay.io/jaegertracing/jaeger:2.19.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:16686/"]

  prometheus:
    image: quay.io/prometheus/prometheus:v3.13.1
    command:
      - --config.file=/etc/evaltrace/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
      - --web.external-url=http://localhost:9090
    volumes: ["./monitors:/etc/evaltrace:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    image: quay.io/prometheus/alertmanager:v0.34.0
    command: [--config.file=/etc/evaltrace/alertmanager.yaml, --storage.path=/alertmanager, --cluster.listen-address=]
    volumes: ["./monitors:/etc/evaltrace:ro"]
    ports: ["127.0.0.1:9093:9093"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    image: grafana/grafana:13.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/evaltrace-shopflow_support.json
    volumes:
      - ./monitors/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./monitors/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./monitors/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  # `docker compose --profile scaled up` adds more traffic, and three replicas that share a store.
  shopflow-scaled:
    <<: *shopflow
    profiles: [scaled]
    command: [demo, --serve, --host, 0.0.0.0, --rate, "60", --otlp, "http://collector-scaled:4318"]
    depends_on:
      collector-scaled: {condition: service_healthy}

  collector-scaled:
    <<: *collector
    profiles: [scaled]
    environment:
      <<: *secrets
      EVALTRACE_HOST: evaltrace-scaled
    volumes: ["./exporters/collector-routing.yaml:/etc/collector.yaml:ro"]
    depends_on:
      evaltrace-scaled: {condition: service_healthy}

  evaltrace-scaled:
    <<: *evaltrace
    profiles: [scaled]
    environment:
      <<: *secrets
      EVALTRACE_STORE: valkey://valkey:6379
    depends_on:
      jaeger: {condition: service_healthy}
      valkey: {condition: service_healthy}
    deploy:
      replicas: 3

  valkey:
    image: valkey/valkey:9.0.0
    profiles: [scaled]
    command: [valkey-server, --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    volumes: ["valkey:/data"]
    healthcheck:
      <<: *often
      test: [CMD, valkey-cli, ping]

volumes:
  prometheus:
  valkey:
