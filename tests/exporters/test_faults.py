"""Whatever the backend does, spans made equal spans delivered plus spans counted as dropped."""

import email.utils
import itertools
import json
import random
import threading
import time
import tracemalloc

import grpc
import pytest
from backends import Backend, Counted, grpc_backend, hanging, ids, spans
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.instrumentation.utils import is_instrumentation_enabled
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from support import eventually, free_port

from evaltrace._records import Log, Span
from evaltrace._retry_after import retry_after_seconds
from evaltrace.exporters import Otlp, _retry

LONG = 60


def in_turn(*responses):
    waiting = list(responses)
    return lambda payload: waiting.pop(0) if waiting else None


def partly(rejected):
    return ExportTraceServiceResponse(partial_success={"rejected_spans": rejected}).SerializeToString()


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_what_was_made_while_the_backend_was_down_arrives_when_it_is_up(scheme):
    port, made = free_port(), spans(10)
    with Counted([f"{scheme}://127.0.0.1:{port}"]) as outbox:
        outbox.submit(made)
        assert not outbox.flush(0.2)
        with Backend(port=port) if scheme == "http" else grpc_backend(port=port) as backend:
            assert outbox.flush(LONG)
    assert (ids(backend.records()), outbox.dropped) == (ids(made), {})


def test_a_backend_that_stays_down_is_given_up_on(monkeypatch):
    monkeypatch.setattr(_retry, "GIVE_UP_SECONDS", 0.1)
    with Counted([f"http://127.0.0.1:{free_port()}"]) as outbox:
        outbox.submit(spans(10))
        assert not outbox.flush(LONG)
        assert outbox.dropped == {"unreachable": 10}


def test_a_hanging_backend_holds_up_neither_the_caller_nor_another_destination():
    made = spans(20)
    with hanging() as stuck, Backend() as healthy:
        outbox = Counted([Otlp(stuck.url, timeout_seconds=600), healthy.url])
        outbox.submit(made[:10])
        eventually(lambda: stuck.attempts)
        outbox.submit(made[10:])
        eventually(lambda: ids(healthy.records()) == ids(made))
        assert not outbox.flush(0.1)
        assert not outbox.close(0.1)
        assert outbox.dropped == {"shutdown": 20}
        stuck.release.set()
        eventually(lambda: stuck.payloads)
    assert outbox.dropped == {"shutdown": 20}


def test_a_request_that_times_out_is_sent_again():
    done, calls = threading.Event(), itertools.count()
    with Backend(lambda payload: None if next(calls) else (done.wait(LONG), (503, {}, b""))[1]) as backend:
        with Counted([Otlp(backend.url, timeout_seconds=0.3)]) as outbox:
            outbox.submit(made := spans(3))
            assert outbox.flush(LONG)
        done.set()
    assert sorted(set(ids(backend.records()))) == ids(made)


def test_memory_stays_under_the_cap_and_every_span_is_accounted_for():
    with hanging() as backend, Counted([Otlp(backend.url, timeout_seconds=600)], max_bytes=1_000_000) as outbox:
        outbox.submit(spans(1))
        eventually(lambda: backend.attempts)
        outbox.submit(spans(1, text="x" * 2_000_000))  # The first warning imports the logger.
        tracemalloc.start()
        for _ in range(300):
            outbox.submit(spans(10, text="x" * 10_000))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        backend.release.set()
        assert not outbox.flush(LONG)
    assert peak < 2_000_000  # Of 30 MB submitted.
    assert list(outbox.dropped) == ["memory"]
    assert 0 < len(backend.records()) == 3002 - outbox.dropped["memory"]


def test_retry_after_is_kept_even_by_flush():
    with Backend(in_turn((429, {"retry-after": "1"}, b""))) as backend, Counted([backend.url]) as outbox:
        outbox.submit(made := spans(5))
        eventually(lambda: backend.attempts)
        assert outbox.flush(LONG)
    assert backend.attempts[1] - backend.attempts[0] >= 1
    assert ids(backend.records()) == ids(made)


def test_a_long_retry_after_drops_nothing_and_flush_does_not_wait_in_vain():
    with Backend(in_turn((503, {"retry-after": "290"}, b""))) as backend, Counted([backend.url]) as outbox:
        outbox.submit(spans(5))
        started = time.monotonic()
        assert not outbox.flush(200)
        assert time.monotonic() - started < 100
        assert (len(backend.attempts), outbox.dropped) == (1, {})


def test_retry_after_may_be_a_date_or_nonsense():
    assert retry_after_seconds(email.utils.formatdate(time.time() + 100, usegmt=True)) == pytest.approx(100, abs=20)
    assert retry_after_seconds("Wed, 21 Oct 2015 07:28:00 GMT") == 0
    assert [retry_after_seconds(text) for text in (None, "", "soon", "-1", "nan", "1.5")] == [None] * 5 + [1.5]


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_413_splits_the_batch_and_drops_only_what_is_too_large_alone(protocol):
    small = spans(40, text="x" * 500)
    backend = Backend(lambda payload: (413, {}, b"") if len(payload.body) > 5000 else None)
    with backend, Counted([Otlp(backend.url, protocol=protocol)]) as outbox:
        outbox.submit(small[:15] + spans(1, text="x" * 6000) + small[15:])
        assert not outbox.flush(LONG)
    assert (ids(backend.records()), outbox.dropped) == (ids(small), {"too_large": 1})


def test_grpc_message_limit_splits_the_batch():
    with grpc_backend(options=[("grpc.max_receive_message_length", 5000)]) as backend, Counted([backend.url]) as outbox:
        outbox.submit(made := spans(40, text="x" * 500))
        assert outbox.flush(LONG)
    assert ids(backend.records()) == ids(made)


def test_requests_fit_a_default_grpc_server():
    with Backend() as backend, Counted([backend.url]) as outbox:
        outbox.submit(made := spans(100, text="x" * 65536))
        assert outbox.flush(LONG)
    assert max(len(payload.body) for payload in backend.payloads) <= 2 << 20
    assert ids(backend.records()) == ids(made)


def test_grpc_retry_info_is_kept():
    status, attempts = status_pb2.Status(code=8), []
    status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"nanos": 600_000_000}))

    def busy_once(body, context):
        attempts.append(time.monotonic())
        if len(attempts) == 1:
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "quota")

    with grpc_backend(busy_once) as backend, Counted([backend.url]) as outbox:
        outbox.submit(made := spans(3))
        assert outbox.flush(LONG)
    assert attempts[1] - attempts[0] >= 0.6
    assert ids(backend.records()) == ids(made)


@pytest.mark.parametrize(
    ("response", "lost"),
    [
        ((200, {}, partly(2)), 2),
        ((200, {}, partly(99)), 5),
        (
            (
                200,
                {"content-type": "application/json"},
                json.dumps({"partialSuccess": {"rejectedSpans": "3"}}).encode(),
            ),
            3,
        ),
        ((400, {}, b""), 5),
        ((500, {}, b""), 5),
        ((307, {"location": "/elsewhere"}, b""), 5),
    ],
)
def test_a_rejection_is_counted_reported_once_and_not_retried(response, lost):
    with Backend(in_turn(response)) as backend, Counted([backend.url]) as outbox:
        outbox.submit(spans(5))
        assert not outbox.flush(LONG)
        assert (len(backend.attempts), outbox.dropped) == (1, {"rejected": lost})
        outbox.submit(spans(5))
        assert outbox.flush(LONG)


def test_grpc_partial_success_is_counted():
    with grpc_backend(lambda body, context: partly(2)) as backend, Counted([backend.url]) as outbox:
        outbox.submit(spans(5))
        assert not outbox.flush(LONG)
    assert outbox.dropped == {"rejected": 2}


def test_a_success_with_an_unreadable_body_is_a_success():
    with Backend(in_turn((202, {}, b"<html>thanks" * 50_000))) as backend, Counted([backend.url]) as outbox:
        outbox.submit(spans(5))
        assert outbox.flush(LONG)


def test_only_the_records_that_hold_a_literal_or_cannot_be_encoded_are_withheld():
    clean = spans(9)
    marked = [*spans(2, note="SYNTHETIC_CARD_SENTINEL"), Log(body="SYNTHETIC_CARD_SENTINEL")]
    with Backend() as backend, Counted([backend.url]) as outbox:
        outbox.submit([*clean[:4], *marked, Span("not hex", "", "", "broken", 1, 2), *clean[4:]])
        assert not outbox.flush(LONG)
    assert b"SENTINEL" not in backend.raw()
    assert (ids(backend.records()), outbox.dropped) == (ids(clean), {"literal": 3, "internal_error": 1})


def test_a_check_that_crashes_lets_nothing_out():
    with Backend() as backend, Counted([backend.url], literal=None) as outbox:
        outbox.submit(spans(4))
        assert not outbox.flush(LONG)
    assert (backend.attempts, outbox.dropped) == ([], {"internal_error": 4})


def test_an_exporter_that_fails_or_raises_is_counted_and_its_calls_are_not_traced():
    traced = []

    class Flaky(SpanExporter):
        def export(self, spans):
            traced.append(is_instrumentation_enabled())
            return [SpanExportResult.FAILURE, SpanExportResult.SUCCESS][len(traced) - 1]

    with Counted([Flaky()]) as outbox:
        delivered = [outbox.submit(spans(count)) or outbox.flush(LONG) for count in (1, 2, 4)]
    assert (delivered, outbox.dropped, traced) == ([False, True, False], {"exporter_error": 5}, [False] * 3)


def test_credentials_are_in_no_description_or_warning(caplog):
    with Backend(in_turn((503, {}, b""), (401, {}, b"hunter2"))) as backend:
        given = Otlp(backend.url.replace("//", "//me:hunter2@") + "/x?key=hunter2", headers={"x-key": "hunter2"})
        with Counted([given]) as outbox:
            outbox.submit(spans(1))
            assert not outbox.flush(LONG)
    assert outbox.describe()[0] == f"traces to {backend.url}/x/v1/traces (http/protobuf)"
    assert "HTTP 503" in caplog.text
    assert "HTTP 401" in caplog.text
    assert "hunter2" not in caplog.text + repr(given)


def test_the_count_holds_under_a_mix_of_faults_and_threads(monkeypatch):
    monkeypatch.setattr(_retry, "FIRST_PAUSE_SECONDS", 0.002)
    chance, refused = random.Random(1), []

    def unreliable(payload):
        status = chance.choice([200, 200, 200, 400, 413, 429, 503])
        refused.extend(payload.records() if status == 400 else ())
        return None if status == 200 else (status, {}, b"")

    with Backend(unreliable) as backend, Counted([backend.url], max_bytes=20_000) as outbox:

        def work():
            for n in range(40):
                outbox.submit(spans(5))
                outbox.flush(0.02 * (n % 2))

        threads = [threading.Thread(target=work) for _ in range(3)]
        for step in threading.Thread.start, threading.Thread.join:
            for thread in threads:
                step(thread)
        outbox.close(LONG)
        outbox.submit(spans(5))
    arrived = ids(backend.records())
    assert 0 < len(arrived) == len(set(arrived)) == 605 - outbox.dropped.total()
    assert (outbox.dropped["rejected"], outbox.dropped["shutdown"]) == (len(refused), 5)
