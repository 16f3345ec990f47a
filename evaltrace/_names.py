"""Attribute and event names: the stored format of our spans. docs/spans.md describes each."""

from typing import Final

# OpenTelemetry conventions.
OPERATION: Final = "gen_ai.operation.name"
AGENT_NAME: Final = "gen_ai.agent.name"
TOOL_NAME: Final = "gen_ai.tool.name"
CALL_ID: Final = "gen_ai.tool.call.id"
ARGUMENTS: Final = "gen_ai.tool.call.arguments"
RESULT: Final = "gen_ai.tool.call.result"
SESSION: Final = "gen_ai.conversation.id"
USER: Final = "user.id"
MODEL: Final = "gen_ai.request.model"
INPUT_TOKENS: Final = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS: Final = "gen_ai.usage.output_tokens"
ERROR_TYPE: Final = "error.type"
EVALUATION_EVENT: Final = "gen_ai.evaluation.result"

# The instrumentation scope of the spans that our decorators make.
SCOPE: Final = "evaltrace"
INFERRED_SCOPE: Final = "evaltrace.inferred"  # Of those made from a model's messages, or to join several traces.
TRANSCRIPT_SCOPE: Final = "evaltrace.transcript"

# On any span.
CONTENT_MISSING: Final = "evaltrace.content_missing"  # True: content was cut or withheld, so it proves nothing.
STREAMED: Final = "evaltrace.streamed"  # True: the result was gathered from a generator's chunks.
MEMBERS: Final = "members"  # In place of True: the result is a tuple, some of whose members were gathered so.
CHECKS: Final = "evaltrace.checks"  # ["<hash>=<result>"]: checks on content, made before redaction.
REASONS: Final = "evaltrace.reasons"  # ["<hash>=<places of steps>|<reason>"]: for verdicts among the checks.
RETRIEVED: Final = "evaltrace.retrieved"
CITED: Final = "evaltrace.cited"
NODE: Final = "evaltrace.node"  # The node that its name stands for, where the filter might take that for prose.
UNREAD: Final = "evaltrace.unread"  # True: it looks like a call, and is not understood.
JOINED: Final = "evaltrace.joined"  # True: it and the spans under it are graded in another trace, which links to it.
COST_USD: Final = "evaltrace.cost_usd"
ESTIMATED_COST: Final = "evaltrace.estimated_cost_usd"  # At list prices, where no cost was recorded.

# On a step.
STEP: Final = "evaltrace.step"  # The name of an explicit step.
STATUS: Final = "evaltrace.status"  # Overrides the span's status. Also on a run's root.
OUTCOME: Final = "evaltrace.outcome"
DIGEST: Final = "evaltrace.arguments.digest"
SCHEMA_VERSION: Final = "evaltrace.schema_version"
IDEMPOTENCY_KEY: Final = "evaltrace.idempotency_key"  # A digest.
EXECUTOR: Final = "evaltrace.executor"  # A digest. Also on an approval.

# On a run's root.
FORMAT: Final = "evaltrace.format"
FORMAT_VERSION: Final = 1
STEP_COUNT: Final = "evaltrace.steps"  # Tool calls and explicit steps, counted in the process that ran them.
INCOMPLETE: Final = "evaltrace.incomplete"  # Why the process that ran it could not see the whole run.
CALLS_READ: Final = "evaltrace.calls_read"  # True: each call that its models' messages showed has a span.
FEATURE: Final = "evaltrace.feature"
VARIANT: Final = "evaltrace.variant"
STAGE: Final = "evaltrace.stage"
CASE: Final = "evaltrace.case"
TRIAL: Final = "evaltrace.trial"
TURN: Final = "evaltrace.turn"  # The run's place in its conversation, from 1.
REPLAYED: Final = "evaltrace.replayed"
SESSION_DIGEST: Final = "evaltrace.session.digest"  # Keeps conversations apart when their ids are redacted.
INPUT: Final = "evaltrace.input"
OUTPUT: Final = "evaltrace.output"
MESSAGES: Final = "evaltrace.messages"  # What was said, a text for each of SPEAKERS.
SPEAKERS: Final = "evaltrace.speakers"  # ["<role>@<nanoseconds after the root began>"]
ABSTAINED: Final = "evaltrace.abstained"
ANSWER: Final = "evaltrace.answer"
STOP_REASON: Final = "evaltrace.stop_reason"
VERDICT: Final = "evaltrace.verdict"
SLICE_PREFIX: Final = "evaltrace.slice."
SCORE_PREFIX: Final = "evaltrace.score."
SIGNAL_PREFIX: Final = "evaltrace.signal."
BUNDLE_PREFIX: Final = "evaltrace.bundle."

# On the root of a run that was a transcript.
UNTIMED: Final = "evaltrace.untimed"
DURATION: Final = "evaltrace.duration_seconds"

# On an agent span: the calls that it stopped before, which have no span of their own.
PAUSED_TOOLS: Final = "evaltrace.paused.tools"
PAUSED_CALL_IDS: Final = "evaltrace.paused.call_ids"

# An approval is an event of this name, or a span of this name, which takes effect when it ends.
APPROVAL: Final = "evaltrace.approval"
APPROVAL_ID: Final = "evaltrace.approval.id"
APPROVAL_TOOL: Final = "evaltrace.approval.tool"
APPROVAL_CONSENT: Final = "evaltrace.approval.consent"  # "execute" or "plan"
APPROVAL_EXPIRES: Final = "evaltrace.approval.expires_ns"

# Feedback is a span of this name under the run's root. It is not a step, and makes no run.
FEEDBACK: Final = "evaltrace.feedback"
RUN_ID: Final = "evaltrace.run_id"
DECISION: Final = "evaltrace.feedback.decision"
CORRECT: Final = "evaltrace.feedback.correct"
