"""A secret is planted in each channel, and looked for in the bytes that reach a real socket."""

import base64
import contextlib
import importlib.util
import json
from unittest import mock

import pytest
from opentelemetry import baggage, trace
from opentelemetry import context as otel_context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from sdk_support import CARD, LITERAL

import evaltrace
from evaltrace.exporters._stock import logs_module
from evaltrace.redaction import Filter, _chunks, _decoding, _scanner, _values, _walker
from evaltrace.sdk._otel import _convert, _private

LIMIT = 300
CHANNELS = {}


def channel(function):
    """A channel plants the secret, and returns the bytes that would give it away, if they are not the secret's own."""
    CHANNELS[function.__name__] = function
    return function


def attribute(name, make, key="note", telltale=None):
    def plant(world, secret):
        value = make(secret)
        world.tracer.start_span("work", attributes={key: value}).end()
        return telltale and telltale(value)

    CHANNELS[name] = plant


def whole(value):
    return value.encode()


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


attribute("attribute_value", lambda s: f"paid with {s}.")
attribute("attribute_list", lambda s: ["first", f"paid with {s}"])
attribute(
    "attribute_integer",
    lambda s: int(s) if s.isdigit() else s,
    telltale=lambda v: varint(v) if v == int(CARD) else None,
)
attribute("attribute_bytes", lambda s: b"\xff\x00 " + s.encode())
attribute("attribute_map", lambda s: {"order": {"notes": [{"text": s}]}})
attribute("map_key", lambda s: {"order": {s: 1}})
attribute("nested_json", lambda s: json.dumps({"a": [{"b": {"c": s}}]}))
attribute("double_encoded_json", lambda s: json.dumps({"body": json.dumps({"note": f"card\n{s}"})}))
attribute(
    "genai_messages", lambda s: json.dumps([{"role": "user", "parts": [{"content": s}]}]), "gen_ai.input.messages"
)
attribute("genai_tool_arguments", lambda s: json.dumps({"note": s}), "gen_ai.tool.call.arguments")
attribute("genai_tool_result", lambda s: json.dumps({"note": s}), "gen_ai.tool.call.result")
attribute("percent_encoding", lambda s: "".join(f"%{ord(c):02X}" for c in s), telltale=whole)
attribute("base64", lambda s: base64.b64encode(f"card: {s}".encode()).decode(), telltale=whole)
attribute("unicode_escapes", lambda s: "".join(f"\\u{ord(c):04x}" for c in s), telltale=whole)
attribute("html_entities", lambda s: "".join(f"&#{ord(c)};" for c in s), telltale=whole)
attribute("zero_width", lambda s: "\u200b".join(s), telltale=whole)
attribute("full_width", lambda s: "".join(chr(ord(c) + 0xFEE0) for c in s), telltale=whole)
attribute("utf16_bytes", lambda s: s.encode("utf-16-le"), telltale=bytes)
attribute(
    "cut_by_length_limit", lambda s: "w " * (LIMIT // 2 - 6) + s, telltale=lambda v: v[LIMIT - 12 : LIMIT].encode()
)


@channel
def decorator_input(world, secret):
    evaltrace.tool(lambda note: None, name="look")(f"card {secret}")


@channel
def decorator_output(world, secret):
    evaltrace.tool(lambda: {"card": secret}, name="look")()


@channel
def decorator_stream(world, secret):
    @evaltrace.agent
    def talk():
        yield from (secret[:12], secret[12:])

    assert "".join(talk()) == secret
    return secret[:12].encode()


@channel
def tool_exception(world, secret):
    @evaltrace.tool
    def look():
        raise LookupError(f"no order for {secret}")

    with pytest.raises(LookupError, match=secret):
        look()


@channel
def span_name(world, secret):
    world.tracer.start_span(f"GET /cards/{secret}").end()


@channel
def attribute_key(world, secret):
    world.tracer.start_span("work", attributes={f"card_{secret}": 1}).end()


@channel
def event_name(world, secret):
    with world.tracer.start_as_current_span("work") as span:
        span.add_event(f"saw {secret}")


@channel
def event_attribute(world, secret):
    with world.tracer.start_as_current_span("work") as span:
        span.add_event("saw", {"what": secret})


@channel
def exception_message(world, secret):
    with world.tracer.start_as_current_span("work") as span:
        span.add_event("exception", {"exception.message": f"bad card {secret}"})


@channel
def exception_stack(world, secret):
    with contextlib.suppress(RuntimeError), world.tracer.start_as_current_span("work"):
        raise RuntimeError("payment failed") from ValueError(secret)


@channel
def status_text(world, secret):
    with world.tracer.start_as_current_span("work") as span:
        span.set_status(trace.StatusCode.ERROR, f"declined {secret}")


def remote(state=None):
    return trace.SpanContext(7, 9, is_remote=True, trace_flags=trace.TraceFlags(1), trace_state=state)


@channel
def link_attribute(world, secret):
    world.tracer.start_span("work", links=[trace.Link(remote(), {"why": secret})]).end()


@channel
def scope_attribute(world, secret):
    world.provider.get_tracer("library", attributes={"account": secret}).start_span("work").end()


@channel
def scope_name(world, secret):
    world.provider.get_tracer(f"library.{secret}", secret, f"https://example.test/{secret}").start_span("work").end()


@channel
def resource_attribute(world, secret):
    world.tracer.start_span("work").end()


@channel
def tracestate(world, secret):
    parent = trace.set_span_in_context(trace.NonRecordingSpan(remote(trace.TraceState([("ok", "1"), ("v", secret)]))))
    world.tracer.start_span("work", parent).end()


@channel
def baggage_entry(world, secret):
    token = otel_context.attach(baggage.set_baggage("customer", secret))
    world.tracer.start_span("work").end()
    otel_context.detach(token)


@channel
def split_across_events(world, secret):
    with world.tracer.start_as_current_span("work") as span:
        for chunk in ("it is ", secret[:10], secret[10:], " I think"):
            span.add_event("chunk", {"text": chunk})
    return secret[:10].encode()


@channel
def split_across_json_events(world, secret):
    with world.tracer.start_as_current_span("work") as span:
        for chunk in (secret[:10], secret[10:]):
            span.add_event("chunk", {"data": json.dumps({"choices": [{"delta": {"content": chunk}}]})})
    return secret[:10].encode()


@channel
def another_library(world, secret):
    with evaltrace.capture():
        world.provider.get_tracer("db").start_span("SELECT", attributes={"db.statement": f"card = '{secret}'"}).end()


@channel
def log_record(world, secret):
    world.logs.get_logger("app").emit(body=f"paid with {secret}", attributes={"with": {"card": secret}})


class CopyBaggage(SpanProcessor):
    def on_start(self, span, parent_context=None):
        span.set_attributes(baggage.get_all(parent_context))


class World:
    """An app with providers of its own. With `url`, it also has the stock exporters."""

    def __init__(self, name, secret, url=None):
        resource = Resource({"owner": secret if name == "resource_attribute" else "shop"})
        self.provider = TracerProvider(resource=resource, span_limits=SpanLimits(max_attribute_length=LIMIT))
        self.provider.add_span_processor(CopyBaggage())
        self.logs = logs_module("sdk.logs").LoggerProvider(resource)
        self.tracer = self.provider.get_tracer("app")
        if url:
            names = (f"opentelemetry.exporter.otlp.proto.http.{name}" for name in ("log_exporter", "_log_exporter"))
            exporter = importlib.import_module(next(filter(importlib.util.find_spec, names)))
            self.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
            batch = logs_module("sdk.logs.export").BatchLogRecordProcessor
            self.logs.add_log_record_processor(batch(exporter.OTLPLogExporter(f"{url}/v1/logs")))

    def close(self):
        self.provider.shutdown()
        self.logs.shutdown()


def leaks(app, name, secret, route="our sender"):
    world = World(name, secret, None if route == "our sender" else app.receiver.url)
    if route != "no filter":
        exporters = [app.receiver.url] if route == "our sender" else []
        app.configure(tracer_provider=world.provider, logger_provider=world.logs, exporters=exporters)
    telltale = CHANNELS[name](world, secret) or secret.encode()
    evaltrace.shutdown()
    world.close()
    assert app.receiver.records(), "an empty export would pass"
    return telltale in app.receiver.raw()


@pytest.mark.parametrize("route", ["our sender", "the app's exporter"])
@pytest.mark.parametrize("secret", [LITERAL, CARD])
@pytest.mark.parametrize("name", CHANNELS)
def test_no_channel_leaks(app, name, secret, route):
    assert not leaks(app, name, secret, route)
    assert name == "tracestate" or b"[REDACTED:" in app.receiver.raw()


@pytest.mark.parametrize("name", [name for name in CHANNELS if not name.startswith(("decorator", "tool_"))])
def test_each_channel_does_leak_without_the_filter(app, name):
    assert leaks(app, name, CARD, "no filter")


def unchanged(_self, value, *_args, **_options):
    return value


def without_field(field):
    plan = _walker._plan
    return _walker, "_plan", lambda kind: [entry for entry in plan(kind) if entry[0] != field]


SWITCHES = {
    "detectors": ("attribute_value", (_scanner, "DETECTORS", ())),
    "escapes": ("percent_encoding", (_decoding, "_meaning", lambda escape: escape)),
    "unicode": ("full_width", (_decoding, "ESCAPE", b"%00")),
    "base64": ("base64", (_decoding, "base64_text", lambda token, short_too: b"")),
    "numbers": ("attribute_integer", (_values.ValuePass, "number", unchanged)),
    "bytes": ("attribute_bytes", (_values.ValuePass, "binary", unchanged)),
    "maps": ("attribute_map", (_values.ValuePass, "mapping", unchanged)),
    "keys": ("attribute_key", (_walker.RecordPass, "_attribute_key", unchanged)),
    "tails": ("cut_by_length_limit", (_convert, "Cut", str)),
    "chunks": ("split_across_events", (_chunks, "_split_secrets", lambda chunks, walk: {})),
    "names": ("span_name", without_field("name")),
    "status": ("status_text", without_field("status_message")),
    "events": ("event_attribute", without_field("events")),
    "links": ("link_attribute", without_field("links")),
    "scope": ("scope_attribute", without_field("scope")),
    "resource": ("resource_attribute", without_field("resource")),
    "tracestate": ("tracestate", without_field("trace_state")),
    "log body": ("log_record", without_field("body")),
}


@pytest.mark.parametrize("protection", SWITCHES)
def test_switching_a_protection_off_makes_its_channel_leak(app, protection):
    name, patch = SWITCHES[protection]
    with mock.patch.object(*patch):
        assert leaks(app, name, CARD)


def test_switching_the_guard_off_makes_the_apps_exporter_leak(app):
    with mock.patch.object(_private, "processors", lambda provider, signal: None):
        assert leaks(app, "attribute_value", CARD, "the app's exporter")


@pytest.mark.parametrize("route", ["our sender", "the app's exporter"])
@pytest.mark.parametrize("last_check", [True, False])
def test_the_last_check_alone_withholds_a_literal(app, route, last_check, monkeypatch):
    monkeypatch.setattr(Filter, "records", lambda self, records, *_, **__: list(records))
    if not last_check:
        monkeypatch.setattr(Filter, "holds_literal", lambda self, payload: False)
    monkeypatch.setitem(
        CHANNELS, "two", lambda world, s: [world.tracer.start_span(n).end() for n in ("fine", s)] and None
    )
    assert leaks(app, "two", LITERAL, route) is not last_check
    assert b"fine" in app.receiver.raw()
