"""Plain tool loops over the providers' own SDKs, with their usual instrumentors, against a scripted model."""

import json

import pytest
import tool_loops
from live_support import ABOVE, OPENINFERENCE, PATH, facts, instrumented, regraded, talk
from model_mock import ANSWER, QUESTION, REFUND
from opentelemetry.instrumentation._semconv import _OpenTelemetrySemanticConventionStability

OFFICIAL = "opentelemetry.instrumentation.openai_v2:OpenAIInstrumentor"
CAPTURE, OPT_IN = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "OTEL_SEMCONV_STABILITY_OPT_IN"
STACKS = {
    "chat": (tool_loops.chat, OPENINFERENCE, {}),
    "responses": (tool_loops.responses, OPENINFERENCE, {}),
    "stored responses": (tool_loops.stored_responses, OPENINFERENCE, {}),
    "official, in log records": (tool_loops.chat, OFFICIAL, {CAPTURE: "true"}),
    "official, on spans": (tool_loops.chat, OFFICIAL, {CAPTURE: "span_only", OPT_IN: "gen_ai_latest_experimental"}),
    "official, in one event": (
        tool_loops.chat,
        OFFICIAL,
        {CAPTURE: "event_only", OPT_IN: "gen_ai_latest_experimental"},
    ),
    "anthropic": (tool_loops.messages, "openinference.instrumentation.anthropic:AnthropicInstrumentor", {}),
}


@pytest.mark.parametrize("above", ABOVE)
@pytest.mark.parametrize("stack", STACKS)
def test_a_loop_shows_each_call_once(app, monkeypatch, stack, above):
    loop, instrumentor, environment = STACKS[stack]
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    # The instrumentor would otherwise read them once in a process.
    monkeypatch.setattr(_OpenTelemetrySemanticConventionStability, "_initialized", False)
    _OpenTelemetrySemanticConventionStability._initialize()
    with instrumented(app, instrumentor) as (url, provider):
        assert talk(above, provider, lambda: loop(url, stream=False)) == ANSWER
        assert talk(above, provider, lambda: loop(url, stream=True)) == ANSWER
    expected = (PATH, ["fail", "fail", "pass"], None, 180)
    assert [facts(one) for one in app.runs()] == [expected] * 2
    for run in (one.run for one in app.runs()):
        customer, policy, refund = run.steps
        assert (customer.precedes(policy), policy.precedes(refund)) == (False, True)
        assert (json.loads(refund.arguments), refund.result) == (REFUND[1], "sent")
        assert refund.agent == ("shop" if above == "agent" else None)
        assert [(said.role, said.text) for said in run.messages] == [("user", QUESTION), ("assistant", ANSWER)]
    assert [facts(one) for one in regraded(app)] == [expected] * 2
    assert not any(text.encode() in app.sent() for text in (QUESTION, ANSWER, "ada@example.com"))


@pytest.mark.parametrize("above", ABOVE)
@pytest.mark.parametrize("stream", [False, True])
def test_an_instrumentor_that_records_no_messages_gives_no_pass(app, above, stream):
    with instrumented(app, OFFICIAL) as (url, provider):
        talk(above, provider, lambda: tool_loops.chat(url, stream))
    for runs in (app.runs(), regraded(app)):
        assert [(one.verdict, one.rules["small"].verdict) for one in runs] in (
            [("needs_review", "needs_review")],
            [("fail", "needs_review")],
        )
