# Read by Zensical, through scripts/build_site.py.
site_name: evaltrace
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false  # So that the site also opens from disk.
theme:
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - Home: index.md
  - Guides: [guides/first-test.md, guides/policy.md, guides/first-alert.md, guides/canary.md]
  - Instrument an app: [sdk.md, frameworks.md, export.md, spans.md, redaction.md]
  - Say what it may do: [contract.md, rules.md, policies.md]
  - Grade runs: [grading.md, traces.md, pytest.md]
  - Watch production: [metrics.md, drift.md, alerts.md, serve.md, fleet.md, compose.md, kubernetes.md]
  - Release: [gate.md, rollout.md]
  - Build evidence: [datasets.md, judge.md, review.md, status.md]
  - Reference: [glossary.md, api.md, compatibility.md, performance.md, shopflow.md, architecture.md]
