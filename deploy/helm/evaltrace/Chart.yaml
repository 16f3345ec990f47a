apiVersion: v2
name: evaltrace
description: evaltrace's OTLP server and rollout server, with their alerts and dashboard.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
