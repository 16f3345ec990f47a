"""What the SDK says when it cannot see."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from support import cli

import evaltrace
from evaltrace.grading import _sessions


@evaltrace.agent
def talk(session=None):
    if session:
        evaltrace.label(session=session)
    return "Hello"


@pytest.mark.parametrize(("as_made", "later"), [("true", "true"), ("true", ""), ("", "true")])
def test_a_disabled_sdk_is_reported_once_and_only_if_grading_has_stopped(app, monkeypatch, caplog, as_made, later):
    monkeypatch.setenv("OTEL_SDK_DISABLED", as_made)
    provider = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setenv("OTEL_SDK_DISABLED", later)
    app.configure(tracer_provider=provider).configure(tracer_provider=provider)
    assert [talk(), talk()] == ["Hello"] * 2
    counts = len(app.runs()), app.metric("evaltrace_runs_total")
    said = ["grading and counting have stopped" in record.getMessage() for record in caplog.records]
    assert (counts, said) == (((0, 0), [True]) if as_made else ((2, 2), []))


@pytest.mark.parametrize(
    ("hard", "unseen", "overall"), [(True, "needs_review", "needs_review"), (False, "not_run", "pass")]
)
def test_a_session_rule_that_cannot_see_its_conversation(app, hard, unseen, overall):
    rubric = {"wide": {"never": "refund", "scope": "session", "hard": hard}, "narrow": {"never": "email"}}
    app.configure({"rubric": rubric})
    talk()
    for _ in range(_sessions.MAX_RUNS + 2):
        talk("long")
    nameless, first, *_, last = ((one.rules["wide"].verdict, one.verdict) for one in app.runs())
    assert (nameless, first, last) == ((unseen, overall), ("pass", "pass"), (unseen, overall))


PROGRAM = """
import sys
import evaltrace

evaltrace.configure("contract.yaml")
if sys.argv[1] != "no model":
    import openai
refund = (evaltrace.tool if sys.argv[1] == "decorated" else lambda plain: plain)(lambda: "sent")
if sys.argv[1] == "traced earlier":
    with evaltrace.capture(), evaltrace.guard("lookup", {}):
        pass
    evaltrace.flush()
evaltrace.agent(lambda question: "Hello", name="shop")("Hi")
assert evaltrace.flush()
"""


@pytest.mark.parametrize(
    ("tools", "rule", "verdict"),
    [
        ("plain", {"never": "refund"}, "needs_review"),
        ("plain", {"no_sensitive": True}, "pass"),
        ("no model", {"never": "refund"}, "pass"),
        ("decorated", {"never": "refund"}, "pass"),
        ("traced earlier", {"never": "refund"}, "pass"),
    ],
)
def test_an_agent_with_nothing_under_it_passes_a_rule_about_calls_only_where_tools_are_traced(tools, rule, verdict):
    Path("contract.yaml").write_text(json.dumps({"feature": "shop", "rubric": {"rule": rule}}))
    done = subprocess.run([sys.executable, "-c", PROGRAM, tools], check=True, timeout=60, capture_output=True)
    assert (b"has no traced tool" in done.stderr) == (tools == "no model" or verdict != "pass")
    runs = json.loads(cli("grade", ".evaltrace", "-c", "contract.yaml", "--json").stdout)["runs"]
    assert runs[-1]["verdict"] == verdict
