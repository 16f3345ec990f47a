"""Living beside the app's own OpenTelemetry set-up."""

import logging

import pytest
import structlog
from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sdk_support import CARD, LITERAL
from support import eventually, run_python

import evaltrace
from evaltrace._verify._receiver import Receiver
from evaltrace.sdk._collect import _worker
from evaltrace.sdk._otel import _private

GAUGE = "evaltrace_unguarded_exporters"


@evaltrace.tool
def charge(card):
    raise ValueError(f"declined {card}")


def work(provider):
    with provider.get_tracer("app").start_as_current_span("request", attributes={"card": CARD}):
        pytest.raises(ValueError, evaltrace.agent(lambda: charge(LITERAL), name="bot"))


def provider_with(processor_type=SimpleSpanProcessor, exporter=None, **options):
    provider, exporter = TracerProvider(**options), exporter or InMemorySpanExporter()
    provider.add_span_processor(processor_type(exporter))
    return provider, exporter


def text_of(exporter):
    return "".join(span.to_json() for span in exporter.get_finished_spans())


def test_the_apps_simple_processor_still_has_its_spans_when_end_returns(app):
    provider, exporter = provider_with()
    app.configure(tracer_provider=provider, exporters=None)
    work(provider)
    tool, root, request = exporter.get_finished_spans()
    assert (tool.name, root.name, request.name) == ("execute_tool charge", "invoke_agent bot", "request")
    assert (tool.attributes["gen_ai.tool.call.arguments"], request.attributes["card"]) == (
        '{"card":"[REDACTED:literal]"}', "[REDACTED:card]",
    )  # fmt: skip
    assert (root.attributes["evaltrace.verdict"], app.metric(GAUGE)) == ("pass", 0)


def test_the_providers_own_flush_and_shutdown_still_work(app, tmp_path):
    provider, exporter = provider_with(BatchSpanProcessor)
    app.configure(tracer_provider=provider, exporters=None)
    work(provider)
    assert provider.force_flush()
    assert len(exporter.get_finished_spans()) == 3
    work(provider)
    provider.shutdown()
    assert len(exporter.get_finished_spans()) == 6
    assert not (tmp_path / ".evaltrace").exists()


@pytest.mark.parametrize("added", ["before", "after"])
def test_nothing_is_sent_twice_when_both_read_the_environment(app, monkeypatch, added):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", app.receiver.url)
    provider, processor = TracerProvider(), BatchSpanProcessor(OTLPSpanExporter())
    if added == "before":
        provider.add_span_processor(processor)
    for _ in range(2):
        app.configure(tracer_provider=provider, exporters=None)
    if added == "after":
        provider.add_span_processor(processor)
    work(provider)
    assert len(app.spans()) == 3
    assert CARD.encode() not in app.sent()
    provider.shutdown()


def test_the_apps_exporter_stays_behind_the_filter_after_shutdown(app):
    provider, exporter = provider_with()
    app.configure(tracer_provider=provider)
    evaltrace.shutdown()
    provider.get_tracer("app").start_span(f"late {LITERAL}").end()
    assert [span.name for span in exporter.get_finished_spans()] == ["late [REDACTED:literal]"]


def test_a_processor_that_exports_as_a_span_starts_is_filtered_too(app):
    class Pending(SimpleSpanProcessor):
        def on_start(self, span, parent_context=None):
            self.span_exporter.export([span])

    provider, exporter = provider_with(Pending)
    app.configure(tracer_provider=provider)
    work(provider)
    assert len(exporter.get_finished_spans()) == 6
    assert CARD not in text_of(exporter)


def test_a_processor_that_raises_harms_no_other(app, caplog):
    class Broken(SpanProcessor):
        def on_end(self, span):
            raise RuntimeError

    provider = TracerProvider()
    provider.add_span_processor(Broken())
    app.configure(tracer_provider=provider)
    work(provider)
    assert len(app.spans()) == 3
    assert "one of the app's processors failed" in caplog.text


def test_warn_leaves_the_exporter_outside_and_says_so_but_our_content_is_still_not_there(app, caplog):
    provider, exporter = provider_with()
    app.configure(tracer_provider=provider, other_exporters="warn")
    provider.get_tracer("app").start_span(CARD).end()
    pytest.raises(ValueError, charge, LITERAL)
    assert CARD in text_of(exporter)
    assert LITERAL not in text_of(exporter)
    assert "InMemorySpanExporter" in caplog.text
    assert (app.metric(GAUGE), app.metric("evaltrace_redaction_probe_ok")) == (1, 0)


def test_error_refuses_an_exporter_unless_it_is_protected(app):
    with pytest.raises(evaltrace.InputError, match="InMemorySpanExporter"):
        app.configure(tracer_provider=provider_with()[0], other_exporters="error")
    provider, exporter = provider_with(exporter=evaltrace.protect(InMemorySpanExporter()))
    app.configure(tracer_provider=provider, other_exporters="error")
    work(provider)
    assert (len(exporter.get_finished_spans()), CARD in text_of(exporter), app.metric(GAUGE)) == (3, False, 0)


def test_protect_works_on_a_provider_that_we_never_joined():
    provider, exporter = provider_with(BatchSpanProcessor, evaltrace.protect(InMemorySpanExporter()))
    provider.get_tracer("app").start_span("work", attributes={"card": CARD, "n": 1}).end()
    provider.shutdown()
    assert dict(exporter.get_finished_spans()[0].attributes) == {"card": "[REDACTED:card]", "n": 1}


def test_a_provider_that_cannot_be_joined_raises_a_warning_and_the_gauge(app, caplog):
    class Vendor(trace.TracerProvider):
        def get_tracer(self, *args, **kwargs):
            return trace.NoOpTracer()

    app.configure(tracer_provider=Vendor())
    pytest.raises(ValueError, charge, "x")
    assert (app.path(), app.metric(GAUGE)) == ([("charge", "error")], 1)
    assert "the provider Vendor" in caplog.text


def test_a_tracer_made_before_we_joined_counts_what_its_sampler_drops(app):
    provider, exporter = provider_with(sampler=sampling.ALWAYS_OFF)
    tracer = provider.get_tracer("framework")
    app.configure(tracer_provider=provider)
    tracer.start_span("invoke_agent bot", attributes={"gen_ai.operation.name": "invoke_agent"}).end()
    assert (app.metric("evaltrace_runs_total"), exporter.get_finished_spans(), app.spans()) == (1, (), [])


def test_the_private_state_that_we_rely_on_is_where_we_expect():
    provider, _ = provider_with()
    assert [type(p) for p in _private.processors(provider, "traces")] == [SimpleSpanProcessor]
    assert _private.length_limits(provider) == frozenset()
    assert _private.replace_sampler(provider, sampling.ALWAYS_ON)
    assert _private.processors(object(), "traces") is _private.length_limits(object()) is None


def test_a_bad_second_configure_leaves_the_first_running(app):
    app.configure()
    with pytest.raises(evaltrace.ContractError, match='Did you mean "rubric"'):
        evaltrace.configure({"feature": "f", "rubrik": {}})
    with pytest.raises(evaltrace.InputError, match="neither a URL"):
        app.configure(exporters=["localhost:4318"])
    pytest.raises(ValueError, charge, "x")
    assert len(app.spans()) == 1


def test_the_apps_logging_is_left_alone(app):
    def state():
        root, ours = logging.getLogger(), logging.getLogger("evaltrace")
        return list(root.handlers), root.level, list(ours.handlers), ours.level, structlog.is_configured()

    before = state()
    app.configure()
    evaltrace.cite(["makes a warning"])
    assert state() == before


START = f"""
import evaltrace
from opentelemetry import trace
evaltrace.configure({{"feature": "f", "redaction": {{"content": "redacted", "literals": ["{LITERAL}"]}}}})
"""


def test_a_provider_set_after_ours_gets_a_clear_warning():
    done = run_python(
        "-c", START + "from opentelemetry.sdk.trace import TracerProvider as P; trace.set_tracer_provider(P())"
    )
    assert "Set it up first, or pass it as configure(tracer_provider=...)" in done.stderr


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_standard_variables_are_honoured_and_lengths_are_cut_after_redaction(protocol):
    program = f"""{START}
from evaltrace.exporters._stock import logs_module
trace.get_tracer("app").start_span("work", attributes={{"note": "0123456789 {LITERAL} and more"}}).end()
logs_module("logs").get_logger("app").emit(body="saw {LITERAL}")
"""
    with Receiver(grpc=True) as receiver:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.grpc_url if protocol == "grpc" else receiver.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "29",
            "OTEL_SERVICE_NAME": "shop",
        }
        assert run_python("-c", program, env=env).stderr == ""
    log, span = sorted(receiver.records(), key=lambda record: type(record).__name__)
    assert (span.attributes["note"], log.body) == ("0123456789 [REDACTED:literal]", "saw [REDACTED:literal]")
    assert span.resource.attributes["service.name"] == "shop"


def test_a_provider_set_after_ours_raises_the_gauge_if_it_exports():
    program = """
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(late := TracerProvider())
late.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
evaltrace.flush()
from evaltrace.sdk import _state
print(_state.runtime.engine.monitor.render()[0].decode())
"""
    assert f'{GAUGE}{{feature="f",variant="baseline"}} 1.0' in run_python("-c", START + program).stdout


def test_a_processor_that_heeds_suppression_gets_what_it_would_without_us(app):
    class Heeding(BatchSpanProcessor):
        def on_end(self, span):
            if not context.get_value("suppress_instrumentation"):
                super().on_end(span)

    provider, exporter = provider_with(Heeding)
    app.configure(tracer_provider=provider)
    provider.get_tracer("app").start_span("wanted").end()
    token = context.attach(context.set_value("suppress_instrumentation", True))
    provider.get_tracer("app").start_span("unwanted").end()
    context.detach(token)
    assert evaltrace.flush()
    assert [span.name for span in exporter.get_finished_spans()] == ["wanted"]


def test_the_endpoint_in_the_environment_is_served_when_the_apps_exporter_goes_elsewhere(app, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", app.receiver.url)
    with Receiver() as vendor:
        provider, _ = provider_with(BatchSpanProcessor, OTLPSpanExporter(f"{vendor.url}/v1/traces"))
        app.configure(tracer_provider=provider, exporters=None)
        work(provider)
        assert (len(app.spans()), len(vendor.records())) == (3, 3)


def test_a_very_long_run_reaches_the_apps_processor_in_pieces(app, monkeypatch):
    monkeypatch.setattr(_worker, "HOLD_SECONDS", 3600)
    provider, exporter = provider_with(BatchSpanProcessor)
    app.configure(tracer_provider=provider)
    with evaltrace.capture():
        for _ in range(600):
            provider.get_tracer("app").start_span("query").end()
        eventually(exporter.get_finished_spans)
    assert len(app.spans()) == len(exporter.get_finished_spans()) == 601
