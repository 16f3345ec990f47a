"""Running real stacks in this process, and grading what they export again."""

import contextlib
import importlib
from pathlib import Path

from fastapi import FastAPI
from fastapi.testclient import TestClient
from grading_support import grade_file, path
from model_mock import QUESTION, RUBRIC, scripted
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider

import evaltrace
from evaltrace.contract import load
from evaltrace.exporters import logs_module
from evaltrace.exporters._json import encode_line

OPENINFERENCE = "openinference.instrumentation.openai:OpenAIInstrumentor"
CONTRACT = {"feature": "shop", "rubric": RUBRIC, "redaction": {"content": "none"}}
PATH = ["lookup_customer", "policy_lookup:error", "issue_refund"]
ABOVE = ["agent", "nothing", "web server"]


@contextlib.contextmanager
def instrumented(app, name):
    providers = {
        "tracer_provider": TracerProvider(shutdown_on_exit=False),
        "logger_provider": logs_module("sdk.logs").LoggerProvider(shutdown_on_exit=False),
    }
    app.configure(CONTRACT, **providers)
    module, _, kind = name.partition(":")
    instrumentor = getattr(importlib.import_module(module), kind)()
    instrumentor.instrument(**providers)
    try:
        with scripted() as url:
            yield url, providers["tracer_provider"]
    finally:
        instrumentor.uninstrument()


def talk(above, provider, work):
    def shop(message: str):
        return work()

    if above != "web server":
        return (evaltrace.agent(shop) if above == "agent" else shop)(QUESTION)
    web = FastAPI()
    web.get("/chat")(shop)
    FastAPIInstrumentor.instrument_app(web, tracer_provider=provider)
    return TestClient(web).get("/chat", params={"message": "hi"}).json()


def facts(one):
    return path(one.run), [rule.verdict for rule in one.rules.values()], one.run.gap, one.run.tokens


def regraded(app):
    app.sent()
    Path("export.jsonl").write_bytes(encode_line(app.receiver.records()))
    return grade_file("export.jsonl", load(CONTRACT))
