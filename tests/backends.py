"""OTLP backends on loopback that misbehave on request, and spans to send them."""

import collections
import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from evaltrace._records import Span
from evaltrace._verify._receiver import Payload, Receiver
from evaltrace.exporters._base import GRPC_SERVICES
from evaltrace.exporters._destinations import resolve
from evaltrace.exporters._outbox import Outbox

_numbers = itertools.count(1)


def spans(count, **attributes):
    return [Span(f"{n:032x}", f"{n:016x}", "", "work", 1, 2, attributes) for n in itertools.islice(_numbers, count)]


def ids(records):
    return sorted(record.span_id for record in records)


class Counted(Outbox):
    """An outbox that keeps its own count of drops."""

    def __init__(self, items, literal=b"SYNTHETIC_CARD_SENTINEL", **options):
        self.dropped = collections.Counter()
        super().__init__(
            resolve(items),
            holds_literal=lambda data: literal in data,
            on_drop=lambda reason, count: self.dropped.update({reason: count}),
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close(0)


class Backend(Receiver):
    """Over HTTP. `behave(payload)` returns a response, or None to accept the request."""

    def __init__(self, behave=lambda payload: None, **options):
        super().__init__(**options)
        self.behave, self.attempts = behave, []

    def answer(self, payload):
        self.attempts.append(time.monotonic())
        return self.behave(payload) or super().answer(payload)


@contextlib.contextmanager
def hanging():
    """Reads requests, and answers none until `release` is set."""
    release = threading.Event()
    with Backend(lambda payload: release.wait(120) and None) as backend:
        backend.release = release
        try:
            yield backend
        finally:
            release.set()


@contextlib.contextmanager
def grpc_backend(behave=lambda body, context: None, *, credentials=None, options=(), port=0):
    """`behave(body, context)` aborts, or returns a response, or None to accept the request."""
    backend = Receiver()

    def handler(signal):
        def export(body, context):
            if (response := behave(body, context)) is None:
                backend.payloads.append(Payload(f"/v1/{signal}", body, headers=dict(context.invocation_metadata())))
            return response or b""

        return {"Export": grpc.unary_unary_rpc_method_handler(export)}

    server = grpc.server(
        ThreadPoolExecutor(2),
        [grpc.method_handlers_generic_handler(name, handler(signal)) for signal, name in GRPC_SERVICES.items()],
        options=options,
    )
    address = f"127.0.0.1:{port}"
    backend.port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    backend.url = f"{'grpcs' if credentials else 'grpc'}://127.0.0.1:{backend.port}"
    server.start()
    try:
        yield backend
    finally:
        server.stop(0).wait()
