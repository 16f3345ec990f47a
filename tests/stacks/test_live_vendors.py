"""Tools traced by Langfuse's and MLflow's decorators. Each takes over global state, so each gets a process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import model_mock
import pytest
from live_support import CONTRACT, PATH, facts, regraded

PROGRAM = """
import json, sys
import evaltrace, model_mock
from evaltrace.sdk import _state

evaltrace.configure(json.loads(sys.argv[1]), exporters=[sys.argv[2]])
live = []
_state.runtime.engine.subscribe(live.append)
{set_up}
model_mock.TOOLS.update({{name: traced("tool")(tool) for name, tool in model_mock.TOOLS.items()}})

def shop(message):
    for name, arguments in model_mock.SCRIPT[0] + model_mock.SCRIPT[1]:
        model_mock.run_tool(name, arguments)
    return model_mock.ANSWER

traced("agent")(shop)(model_mock.QUESTION)
evaltrace.agent(shop)(model_mock.QUESTION)
assert evaltrace.flush()
print(json.dumps([
    [one.verdict, [[s.agent, s.result] for s in one.run.steps[::2]], [said.text for said in one.run.messages]]
    for one in live
]))
"""
SET_UP = {
    "langfuse": """
import langfuse
langfuse.Langfuse(public_key="none", secret_key="none", base_url=sys.argv[3])
traced = lambda kind: langfuse.observe(as_type=kind)
""",
    "mlflow": """
import mlflow
traced = lambda kind: mlflow.trace(span_type=kind.upper())
""",
}


@pytest.mark.parametrize("vendor", SET_UP)
def test_a_vendors_tool_spans_are_steps(app, vendor):
    from evaltrace._verify._receiver import Receiver

    with Receiver() as theirs:
        environment = os.environ | {
            "PYTHONPATH": str(Path(model_mock.__file__).parent),
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_USE_DEFAULT_TRACER_PROVIDER": "false",
            "MLFLOW_TRACKING_URI": theirs.url,
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{theirs.url}/v1/traces",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        }
        program = PROGRAM.format(set_up=SET_UP[vendor])
        command = [sys.executable, "-c", program, json.dumps(CONTRACT), app.receiver.url, theirs.url]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    said = [model_mock.QUESTION, model_mock.ANSWER]
    assert json.loads(done.stdout) == [["fail", [["shop", "Ada"], ["shop", "sent"]], said]] * 2, done.stderr
    assert [facts(one) for one in regraded(app)] == [(PATH, ["fail", "fail", "pass"], None, None)] * 2
