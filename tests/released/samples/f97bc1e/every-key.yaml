# Every key of a contract, most short forms, and each operator. It is loaded, and never run.
version: 1
feature: desk
owner: Library
business_goal: Answer readers' questions.
input_domain: Chat messages.
expected_behavior: [Look the hours up first.]
prohibited_behavior: [Waiving a fine]
authority: prepare
enforce: true
redaction:
  content: redacted
  content_sample: 0.5
  literals: [SYNTHETIC_CARD_SENTINEL]
  fields: address
  patterns: {reader: 'RD-\d{6}'}
  allow: [desk@example.com]
  allow_patterns: ['.*@example\.org']
  disable: [phone]
  content_keys: [desk.note]
  presidio: [PERSON]
  presidio_model: en_core_web_md
graph:
  nodes:
    route: {description: Picks a desk.}
    hours: {tier: read, schema_versions: [v1, 1.10]}
    renew: {tier: prepare, idempotency_key: request}
    undo_renewal: {tier: prepare, compensates: renew}
  edges:
    - {from: start, to: route}
    - {from: route, to: hours, when: visit}
    - {from: hours, to: end}
rubric:
  known: {declared: edges}
  no_waiver: {never: waive_fine, hard: true, group: scope, covers: Waiving a fine, description: Ask a librarian.}
  odd_loans:
    never:
      node: [renew]
      tier: prepare
      status: [ok, denied]
      outcome: renewed
      args: {days: {$gt: 28, $lte: 99}, copies: {$gte: 2, $lt: 9}, kind: {$in: [map]}, to.desk: {$not: main}}
      result: {note: {$contains: late}, code: {$matches: '^E\d'}, fee: {$exists: true}, by: {$eq: {id: 1}}}
  routed: {require: route}
  hours_first: {before: {first: hours, then: {tier: [prepare, execute]}}}
  undone: {after: {if: {node: renew, status: error}, then: undo_renewal}}
  usual: {sequence: [route, hours]}
  exactly: {sequence: {steps: [hours, renew], match: exact, among: [hours, renew]}}
  bounded: {budget: {steps: 8, tokens: 900, cost_usd: 0.5, seconds: 20}}
  calm: {retry: {max: 2, errors: TimeoutError, must_change: true}}
  consent: {approval: renew, scope: session}
  once: {idempotent: renew}
  grounded: evidence
  finished: {terminates: [completed]}
  recovered: {recovers: {effects: renew, failure: hours}}
  shape: {schema: {node: renew, args: {required: [days]}, result: {type: string}, output: {maxLength: 500}}}
  private: {no_sensitive: true}
  own: {python: "app:own_rule"}
evidence:
  retrieved: {node: hours, path: hits.id}
  cited: [{pattern: '\[(p\d+)\]'}]
metrics:
  rudeness: {score: rude, better: lower, measured: offline, level: behaviour, description: Lower is kinder.}
  waivers: {rule: no_waiver}
  escalations: {counter: escalation}
success_metric: [helpful, "pass_rate >= 0.95"]
quality_threshold: {helpful: [">= 0.8", ">= 0.9 on critical slice"], rudeness: "<= 0.1"}
safety_constraint: no_waiver
latency_budget: "p95 <= 2500ms"
cost_budget: ["<= 0.05 USD per run", "<= 50 USD per day"]
rollback_condition: "override_rate > 20% or no_waiver > 0"
regression_allowance: 2%
bundle: {model_name: desk-model, model_version: 3, tool_schema_versions: {hours: [v1]}}
rollout:
  shadow_hours: 12
  strata: {critical: 30, adversarial: {match: {stratum: adversarial}, count: 20}}
  stages: [10, 100]
  margin: 3%
  error_budget: 1%
  min_conversations: 50
  feedback_delay: 2h
  time_limit: 3d
  stale_after: 5m
  baseline: blue
  canary: green
  shadow: grey
variants: [blue, red]
slices: {stratum: [critical, adversarial]}
online_monitoring: [override_rate, no_evidence_rate, drift, escalation]
monitoring:
  scores: [tone]
  feedback_window: 12h
  conversation_idle: 5m
  drift: {reference: reference.json, window_runs: 100}
  alerts:
    short_window: 2m
    long_window: 20m
    min_runs: 10
    no_data_after: 1h
    no_evidence_rate: 10%
    override_rate: 15%
    error_rate: 2%
    guardrail_rate: 3%
    satisfaction: 70%
    latency_ratio: 3
    quality_ratio: 0.8
    spend_ratio: 1.5
    grafana_url: https://grafana.example.com
    runbook_url: https://example.com/runbook
    disable: [Satisfaction]
evaluation_dataset:
  name: Desk cases
  description: Made up.
  version: 3
  cases: cases.yaml
  ledger: seen.jsonl
  prompts: prompt.md
  scores: ["app:own_score"]
judge:
  model: [judge-model, {name: second-judge, url: "https://second.example.com/v1", api_key_env: SECOND_KEY}]
  url: https://judge.example.com/v1
  api_key_env: FIRST_KEY
  task: Help readers.
  repeats: 3
  min_confidence: 0.6
  temperature: 0.2
  sample: 10%
  timeout_seconds: 30
  max_characters: 9000
  criteria:
    helpful: Does the answer help?
    faithful: {question: Is it supported?, aspect: generation, anchors: [No., Partly., Yes.], pass_at: 2}
human_review_policy:
  description: A librarian reviews undecided runs.
  when: Each Monday.
  reviewers: The desk.
  sample: 10%
  calibration: {min_labels: 40, min_agreement: 0.9, min_kappa: 0.7}
proof:
  folder: proof
  prompts: [prompt.md, {path: router.md, max_characters: 2000, depends_on: prompt.md, parts: {stop_condition: []}}]
  artifacts: [{path: answer.json, schema: answer.schema.json, revision: "sha256:0123456789abcdef"}]
