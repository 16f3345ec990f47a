"""A step's span behaves as the SDK's own, whether or not the SDK had to build it."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider

import evaltrace


def exported(app, body, **options):
    app.configure({"redaction": {"content": "redacted"}}, **options)
    with evaltrace.capture():
        evaltrace.tool(body, name="work")()
    assert evaltrace.flush()
    (span,) = [one for one in app.spans() if one.name.startswith(("execute_tool", "renamed"))]
    app.receiver.payloads.clear()
    return span


def idle():
    return 1


def busy():
    span = trace.get_current_span()
    assert isinstance(span, ReadableSpan)
    assert (span.is_recording(), span.name, span.end_time) == (True, "execute_tool work", None)
    span.set_attribute("to", "ada@example.com")
    span.add_event("sent", {"tries": 2})
    span.set_status(trace.StatusCode.OK)
    span.update_name("renamed")


def ends_early():
    trace.get_current_span().end()


@pytest.mark.parametrize("body", [idle, busy, ends_early])
def test_it_is_exported_as_on_a_provider_of_the_apps(app, body):
    def seen(span):
        assert span.parent_id
        assert 0 < span.start_ns <= span.end_ns
        events = [(event.name, event.attributes) for event in span.events]
        return span.name, span.status, span.kind, span.flags, span.scope.name, events, span.attributes.get("to")

    assert seen(exported(app, body)) == seen(exported(app, body, tracer_provider=TracerProvider()))


def test_it_is_not_built_unless_used_and_takes_nothing_once_ended(app):
    kept = []
    span = exported(app, lambda: kept.append(trace.get_current_span()))
    assert "_attributes" not in vars(kept[0])
    kept[0].set_attribute("late", 1)
    assert (kept[0].is_recording(), dict(kept[0].attributes), kept[0].end_time) == (False, {}, span.end_ns)
