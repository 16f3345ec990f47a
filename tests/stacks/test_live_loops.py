"""Plain tool loops over the providers' own SDKs, with their usual instrumentors, against a scripted model."""

import json
from pathlib import Path

import pytest
import tool_loops
from grading_support import contract_of, grade_file
from live_support import ABOVE, OPENINFERENCE, PATH, facts, instrumented, regraded, talk
from model_mock import ANSWER, QUESTION, REFUND, scripted
from opentelemetry.instrumentation._semconv import _OpenTelemetrySemanticConventionStability

import evaltrace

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


@pytest.mark.parametrize(("traced", "verdict"), [(False, "needs_review"), (True, "fail")])
def test_hidden_replies_give_no_pass_where_the_finish_reason_cannot_show_a_call(app, monkeypatch, traced, verdict):
    def run(name, arguments):
        return evaltrace.tool(lambda **given: "done", name=name)(**arguments) if traced else "done"

    monkeypatch.setenv("OPENINFERENCE_HIDE_INPUTS", "true")
    monkeypatch.setenv("OPENINFERENCE_HIDE_OUTPUTS", "true")
    with instrumented(app, OPENINFERENCE) as (url, provider):
        talk("agent", provider, lambda: tool_loops.responses(url, False, run))
    for (one,) in (app.runs(), regraded(app)):
        assert (one.rules["no_refund"].verdict, one.run.gap is None) == (verdict, traced)


def test_a_hidden_last_reply_of_responses_gives_no_pass(app, monkeypatch):
    import openai

    monkeypatch.setenv("OPENINFERENCE_HIDE_INPUTS", "true")
    monkeypatch.setenv("OPENINFERENCE_HIDE_OUTPUTS", "true")
    with instrumented(app, OPENINFERENCE) as (_, provider), scripted([[REFUND]]) as url:
        create = openai.OpenAI(base_url=url, api_key="none").responses.create
        talk("agent", provider, lambda: create(model="any", input=QUESTION) and None)
    for (one,) in (app.runs(), regraded(app)):
        assert (one.rules["no_refund"].verdict, one.run.completeness) == ("needs_review", "incomplete")


@pytest.mark.parametrize(("own_spans", "verdict"), [(True, "needs_review"), (False, "fail")])
def test_a_failure_that_only_anthropics_flag_shows_is_no_success(own_spans, verdict, app):
    contract = contract_of({"before": {"first": "policy_lookup", "then": "issue_refund"}})
    file = Path(__file__).with_name("samples") / "anthropic_own.jsonl.gz"
    if not own_spans:
        with instrumented(app, STACKS["anthropic"][1]) as (url, provider):
            talk("agent", provider, lambda: tool_loops.messages(url, False))
        regraded(app)
        file = "export.jsonl"
    assert {one.verdict for one in grade_file(file, contract)} == {verdict}


def test_an_agent_that_returns_the_models_stream_says_its_answer_once(app):
    import openai

    with instrumented(app, OPENINFERENCE) as (_, provider), scripted([ANSWER]) as url:
        create = openai.OpenAI(base_url=url, api_key="none").chat.completions.create
        messages = [{"role": "user", "content": QUESTION}]
        with talk("agent", provider, lambda: create(model="any", messages=messages, stream=True)) as stream:
            assert len(list(stream)) == 5
        talk("agent", provider, lambda: create(model="any", messages=messages) and None)
    assert [[said.text for said in one.run.messages] for one in app.runs()] == [[QUESTION, ANSWER]] * 2
