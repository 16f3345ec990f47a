"""Our place in the OpenTelemetry SDK: its providers, processors and exporters."""
