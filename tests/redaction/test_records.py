import gzip
import io
import json
import logging
import uuid

import pytest
import structlog
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sdk_support import CARD, LITERAL, REDACTION
from support import cli, shared

import evaltrace
from evaltrace._pipeline import _probe
from evaltrace._records import Event, Link, Log, Resource, Scope, Span
from evaltrace.exporters._protobuf import encode
from evaltrace.ingest._formats._otlp import decode_protobuf
from evaltrace.redaction import Filter, LoggingFilter, Policy, structlog_processor
from evaltrace.redaction._record_rules import STRUCTURAL, TRUSTED, RecordRules

FILTER = Filter(Policy(**REDACTION))
NO_CONTENT = Filter(Policy(fields=["address"]))


def span(attributes=None, trace_id="a" * 32, **fields):
    return Span(trace_id, "b" * 16, "", "work", 1, 2, attributes or {}, **fields)


def fill(message, depth=0):
    """Puts the secret in every text and bytes field that the installed OTLP definitions have. Returns how many."""
    planted = 0
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.containing_oneof and getattr(message, "WhichOneof")(field.containing_oneof.name):  # noqa: B009
            continue
        if field.name.endswith("_id") and field.type == FieldDescriptor.TYPE_BYTES:
            setattr(message, field.name, b"\1" * (16 if field.name == "trace_id" else 8))
        elif field.type == FieldDescriptor.TYPE_MESSAGE and depth < 8:
            planted += fill(value.add() if hasattr(value, "add") else value, depth + 1)
        elif field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
            secret = CARD if field.type == FieldDescriptor.TYPE_STRING else CARD.encode()
            value.append(secret) if hasattr(value, "append") else setattr(message, field.name, secret)
            planted += 1
    return planted


@pytest.mark.parametrize(
    ("kind", "signal"), [(ExportTraceServiceRequest, "traces"), (ExportLogsServiceRequest, "logs")]
)
def test_every_field_that_otlp_has_is_filtered_or_dropped(kind, signal):
    request = kind()
    assert fill(request) >= 12
    unknown_field = b"\xfa\x07" + bytes([len(CARD)]) + CARD.encode()
    records = decode_protobuf(request.SerializeToString() + unknown_field, signal)
    assert CARD.encode() in encode(records)
    assert CARD.encode() not in encode(FILTER.records(records))


def planted(secret):
    text = st.sampled_from(["", "plain", secret, f"a {secret} b", json.dumps({"k": secret})])
    value = st.recursive(
        text | text.map(str.encode) | st.integers(0, 9),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
        max_leaves=4,
    )
    keys = text | st.sampled_from([*sorted(TRUSTED), *sorted(STRUCTURAL), "gen_ai.input.messages"])
    attributes = st.dictionaries(keys, value, max_size=3)
    shared_parts = {
        "resource": st.builds(Resource, attributes, text),
        "scope": st.builds(Scope, text, text, attributes),
    }
    ids = st.just("a" * 32), st.just("b" * 16)
    events = st.lists(st.builds(Event, text, st.just(1), attributes), max_size=2).map(tuple)
    links = st.lists(st.builds(Link, *ids, text, attributes), max_size=1).map(tuple)
    shared_parts["attributes"] = attributes
    details = {"status_message": text, "events": events, "links": links, "trace_state": text}
    spans = st.builds(Span, *ids, st.just(""), text, st.just(1), st.just(2), **details, **shared_parts)
    return spans | st.builds(Log, *ids, severity_text=text, event_name=text, body=value, **shared_parts)


@settings(max_examples=300)
@given(st.sampled_from([LITERAL, CARD, "ada@example.com"]).flatmap(lambda s: st.tuples(st.just(s), planted(s))))
def test_a_secret_planted_anywhere_in_a_record_is_not_in_its_bytes(case):
    secret, record = case
    for redactor in (FILTER, Filter(Policy(literals=[LITERAL]))):
        assert secret.encode() not in encode(redactor.records([record]))


def test_what_describes_a_span_survives():
    attributes = {
        "gen_ai.usage.input_tokens": 1820, "gen_ai.request.max_tokens": 4096, "session.id": "sess-42",
        "llm.token_count.prompt": 50, "server.address": "api.example.test", "order": "W2378156",
        "request.id": "550e8400-e29b-41d4-a716-446655440000", "gen_ai.tool.name": "book a yoga session",
        "retrieval.documents.0.document.id": "doc-1", "gen_ai.tool.status": "error", "input.mime_type": "text/plain",
    }  # fmt: skip
    original = span(attributes)
    assert NO_CONTENT.records([original])[0] is original


@pytest.mark.parametrize(
    "key",
    [
        "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions", "gen_ai.prompt.0.content",
        "gen_ai.completion.0.tool_calls.0.arguments", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result",
        "gen_ai.task.input", "gen_ai.retrieval.query.text", "input.value", "output.value", "llm.prompts",
        "llm.input_messages.0.message.content", "retrieval.documents.0.document.content",
        "embedding.embeddings.0.embedding.text",
        "traceloop.entity.input", "traceloop.entity.output", "final_result", "pydantic_ai.all_messages",
        "gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response", "gcp.vertex.agent.llm_request",
        "ai.toolCall.args", "ai.response.text", "mlflow.spanInputs", "langfuse.observation.output", "evaltrace.output",
        "gen_ai.tool.call.arguments.name", "logfire.msg", "braintrust.input_json",
    ],
)  # fmt: skip
def test_no_dialects_content_is_exported_by_default(key):
    assert b"plain words" not in encode(Filter().records([span({key: "plain words"})]))
    assert b"plain words" in encode(FILTER.records([span({key: "plain words"})]))


def test_nor_are_message_events_message_logs_or_the_apps_own_content():
    events = (Event("gen_ai.tool.message", 1, {"content": "plain words", "id": "call-1"}),)
    redactor = Filter(Policy(content_keys=["app.question"]))
    sent = encode(redactor.records([span({"app.question": "plain words"}, events=events)]))
    sent += encode(redactor.records([Log(event_name="gen_ai.user.message", body={"content": "plain words"})]))
    assert b"call-1" in sent
    assert b"plain words" not in sent


def test_dropped_content_still_names_what_to_remove_from_an_error():
    call = span({"gen_ai.tool.call.arguments": '{"address": "12 Elm Street"}'})
    failure = span(status_message="cannot ship to 12 ELM STREET today")
    assert NO_CONTENT.records([failure, call])[0].status_message == "cannot ship to [REDACTED:field] today"


def test_a_designated_value_cannot_erase_what_a_span_is():
    attributes = {"address": "execute_tool", "gen_ai.operation.name": "execute_tool", "note": "execute_tool"}
    clean = FILTER.records([span(attributes)])[0].attributes
    assert (clean["gen_ai.operation.name"], clean["note"]) == ("execute_tool", "[REDACTED:field]")


def test_content_is_sampled_by_trace():
    redactor = Filter(Policy(content="redacted", content_sample=0.25))
    traces = [f"{0:08x}{n * 2**32 // 400:08x}{1:016x}" for n in range(400)]
    kept = [
        s for s in redactor.records([span({"input.value": "x"}, t) for t in traces]) if "input.value" in s.attributes
    ]
    assert len(kept) == 100


def test_when_the_walker_fails_only_the_shape_is_left(monkeypatch):
    monkeypatch.setattr(RecordRules, "describe", lambda self, key: 1 / 0)
    (clean,) = Filter().records([span({"note": "private"}, status=2, status_message="private")])
    assert (clean.span_id, clean.end_ns, clean.status) == ("b" * 16, 2, 2)
    assert clean.attributes == {"evaltrace.content_missing": True}
    assert b"private" not in encode([clean])


def test_a_value_over_a_limit_is_replaced_and_counted(app):
    app.configure()
    evaltrace.tool(lambda: "%" + "25" * 30, name="odd")()
    assert app.span("odd").attributes["gen_ai.tool.call.result"] == "[REDACTED:too_deep]"
    assert app.metric("evaltrace_redactions_total", detector="too_deep") == 1


def test_the_probe_fails_when_the_filter_does(app, monkeypatch):
    assert app.configure().metric("evaltrace_redaction_probe_ok") == 1
    assert app.metric("evaltrace_redactions_total") == 0
    assert not app.receiver.payloads
    monkeypatch.setattr(_probe, "EVERY_SECONDS", 0)
    app.configure()
    monkeypatch.setattr(Filter, "records", lambda self, records, *_, **__: records)
    assert app.metric("evaltrace_redaction_probe_ok") == 0


@pytest.mark.parametrize(
    "name",
    [
        "pydantic_ai.jsonl.gz",
        "pydantic_ai.pb",
        "langgraph_openinference.jsonl.gz",
        "openai_agents_openinference.jsonl.gz",
    ],
)
@pytest.mark.parametrize("content", ["redacted", "none"])
def test_recorded_framework_traces_come_out_clean_and_grade_alike(tmp_path, name, content):
    source = shared(f"data/frameworks/{name}")
    raw = gzip.decompress(source.read_bytes()) if name.endswith(".gz") else source.read_bytes()
    assert LITERAL.encode() in raw
    (tmp_path / "c.yaml").write_text(shared("contracts/support.yaml").read_text().replace(": redacted", f": {content}"))
    clean = cli("redact", source, "-c", "c.yaml").stdout
    assert LITERAL not in clean
    assert "jo.madeup" not in clean
    assert ("charged twice" in clean) is (content == "redacted")
    assert ("Refunds within 30 days" in clean) is (content == "redacted")
    assert content == "redacted" or "You are a support agent" not in clean

    (tmp_path / "clean.jsonl").write_text(clean)
    before, after = (
        json.loads(cli("grade", f, "-c", "c.yaml", "--json").stdout)["runs"] for f in (source, "clean.jsonl")
    )
    assert before
    assert {r["id"]: r["rules"] for r in after} == {r["id"]: r["rules"] for r in before}


@pytest.fixture
def log():
    stream = io.StringIO()
    handler = logging.StreamHandler(stream)
    handler.setFormatter(logging.Formatter("%(message)s | %(who)s", defaults={"who": "-"}))
    handler.addFilter(LoggingFilter())
    logger = logging.Logger("app")
    logger.addHandler(handler)
    return logger, stream


def test_the_logging_filter_covers_message_arguments_extras_and_traceback(app, log):
    logger, stream = log
    app.configure()
    try:
        raise ValueError(LITERAL)
    except ValueError:
        logger.exception("card %s%s", CARD[:8], CARD[8:], extra={"who": {"address": "12 Elm"}})
    text = stream.getvalue()
    assert text.startswith("card [REDACTED:card] | {'address': '[REDACTED:field]'}\nTraceback")
    assert text.endswith("ValueError: [REDACTED:literal]\n")


def test_a_line_logged_in_a_run_does_not_repeat_its_designated_values(app, log):
    logger, stream = log
    app.configure()
    evaltrace.tool(lambda address: logger.error("cannot ship to %s", address), name="ship")("12 Elm Street")
    assert stream.getvalue() == "cannot ship to [REDACTED:field] | -\n"


def test_a_log_call_with_the_wrong_arguments_does_not_print_them(log, capsys):
    logger, stream = log
    logger.error("no placeholder", CARD)
    assert stream.getvalue() == "[REDACTED:filter_error] | -\n"
    assert CARD not in capsys.readouterr().err


def test_the_structlog_processor_covers_values_objects_and_exceptions():
    class Customer:
        def __repr__(self):
            return "Customer(ada@example.com)"

    stream = io.StringIO()
    processors = [structlog_processor(FILTER), structlog.processors.JSONRenderer()]
    logger = structlog.wrap_logger(structlog.PrintLogger(stream), processors)
    logger.info(f"paid {CARD}", address="12 Elm", who=Customer(), tries=2, exc_info=ValueError(LITERAL))
    assert json.loads(stream.getvalue()) == {
        "event": "paid [REDACTED:card]", "address": "[REDACTED:field]", "who": "Customer([REDACTED:email])", "tries": 2,
        "exception": "ValueError: [REDACTED:literal]",
    }  # fmt: skip


def test_the_logging_filter_leaves_a_record_as_formatters_expect_it():
    request, error = uuid.uuid4(), ValueError("harmless")
    record = logging.makeLogRecord({"msg": "%s %d", "args": ("/?to=ada@example.com", 200), "request": request})
    record.exc_info = info = (ValueError, error, None)
    LoggingFilter().filter(record)
    assert (record.msg, record.args) == ("%s %d", ("/?to=[REDACTED:email]", 200))
    assert (record.request, record.exc_info) == (request, info)
