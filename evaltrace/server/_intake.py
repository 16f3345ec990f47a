"""Between the servers and the engine: admits requests, and does all the work on one thread."""

import asyncio
import contextlib
import functools
import hmac
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from evaltrace import _diagnostics, _names
from evaltrace._pipeline import Evaluation, Job, Release, Router, Sight
from evaltrace._records import Attributes, Record, Resource, Scope, Span
from evaltrace.exporters import Signal
from evaltrace.redaction import Memory
from evaltrace.run import RunRef
from evaltrace.server._own_metrics import OwnMetrics
from evaltrace.server._trace_buffer import Piece, Traces
from evaltrace.server._wire import Refusal, decode, decompress

RETRY_SECONDS = 2
READ_SECONDS = 30
MAX_REQUESTS = 256
_GROUP_BYTES = 3 << 20
_ROOM_BYTES = 24 << 20  # A group, however it is encoded, fits in this much of the outbox.
_TURN_SECONDS = 0.25
_ORIGIN: dict[str, Any] = {"resource": Resource({"service.name": "evaltrace"}), "scope": Scope(_names.SCOPE)}

_T = TypeVar("_T")


class Intake:
    """Methods without an underscore belong to the event loop, and the rest to the worker."""

    def __init__(self, router: Router, traces: Traces, *, max_request_bytes: int, token: str | None) -> None:
        self.router, self.max_request_bytes, self.token = router, max_request_bytes, token
        self.draining = False
        self._leaving: dict[str, Piece] = {}  # Released, and waiting in the router.
        self._clean: list[Record] = []
        self.spans = self.runs = 0
        self._traces = traces
        self._worker = ThreadPoolExecutor(1, "evaltrace-serve")
        self._requests = self._bytes = 0
        self._ticked = 0.0
        self._swapping = threading.Lock()  # A scrape in the middle of a reload would see its counters at 0.
        self.metrics = OwnMetrics(
            self._counts,
            {
                "traces_held": ("Traces that are being gathered.", traces.__len__),
                "held_bytes": ("Their size.", lambda: traces.size),
                "held_limit_bytes": ("The size at which the oldest are graded early.", lambda: traces.max_bytes),
                "waiting_bytes": (
                    "Runs that wait for earlier turns or other replicas.",
                    lambda: self.router.waiting_bytes,
                ),
                "requests_waiting": ("Requests that are being read or decoded.", lambda: self._requests),
                "request_bytes": ("Their size.", lambda: self._bytes),
                "export_room_bytes": ("What the fullest destination's queue can still take.", router.outbox.room),
            },
        )

    async def work(self, job: Callable[..., _T], *arguments: object) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._worker, job, *arguments)

    def authorize(self, authorization: str) -> None:
        scheme, _, given = authorization.strip().partition(" ")
        if self.token and not (
            hmac.compare_digest(given.strip().encode(errors="surrogatepass"), self.token.encode())
            and scheme.lower() == "bearer"
        ):
            raise Refusal(401, "this needs the header `Authorization: Bearer <token>`.")

    def check_ready(self) -> None:
        if self.draining:
            raise Refusal(503, "shutting down.")
        if self._ticked and time.monotonic() - self._ticked > READ_SECONDS:
            raise Refusal(503, "the pipeline is not moving.")
        if self.router.outbox.room() < _ROOM_BYTES:
            raise Refusal(503, "the backend is not keeping up, and the queue for it is full.")

    @contextlib.contextmanager
    def admitted(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that reserves memory for the bytes of the body as they are read."""
        self.check_ready()
        if self._requests >= MAX_REQUESTS:
            raise Refusal(429, "too many requests are waiting.")
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            if self._bytes + size > 2 * self.max_request_bytes:
                raise Refusal(429, "too much data is waiting.")
            held += size
            self._bytes += size

        self._requests += 1
        try:
            yield reserve
        finally:
            self._requests -= 1
            self._bytes -= held

    async def export(self, signal: Signal, content_type: str, body: bytes, encoding: str = "") -> None:
        with self.metrics.seconds.time():
            await self.work(self._export, signal, content_type, body, encoding)

    async def feedback(self, ref: RunRef, decision: str, correct: bool | None) -> bool:
        return await self.work(self._feedback, ref, decision, correct)

    async def keep_releasing(self) -> None:
        while True:
            if not await self.work(self._turn):
                await asyncio.sleep(min(_TURN_SECONDS, self._traces.waits.settle_seconds / 2 + 0.01))

    async def drain(self, deadline: float) -> None:
        """Once `draining` is set: grades what is held, finished or not, as fast as the backend takes it."""
        patient_until = (time.monotonic() + deadline) / 2
        while self._requests and time.monotonic() < patient_until:
            await asyncio.sleep(0.01)
        while await self.work(self._traces.__len__):
            if self.router.outbox.room() < _ROOM_BYTES and time.monotonic() < patient_until:
                await asyncio.sleep(0.05)
            else:
                await self.work(self._release, True)
        await self.work(self._release_overdue, True)

    async def replace(self, router: Router) -> None:
        """Traces that are still being gathered are graded under the new contracts."""
        await self.work(self._replace, router)

    def _replace(self, router: Router) -> None:
        self._release_overdue(everything=True)
        with self._swapping:
            router.take_over(self.router)
            self.router = router

    def _counts(self) -> Any:
        with self._swapping:
            return self.router.monitor.collect()

    def close(self) -> None:
        self._worker.shutdown()

    def _export(self, signal: Signal, content_type: str, body: bytes, encoding: str) -> None:
        while self._traces.full and self.router.outbox.room() >= _ROOM_BYTES:
            self._release()
        if self._traces.full or self.draining:
            raise Refusal(503, "shutting down." if self.draining else "there is no room for more traces.")
        records = decode(signal, content_type, decompress(body, encoding, self.max_request_bytes))
        self.router.monitor.dropped("duplicate", self._traces.add(records, time.monotonic()))

    def _feedback(self, given: RunRef, decision: str, correct: bool | None) -> bool:
        ref = given
        leaving = self._leaving.get(ref.trace_id)
        # Not yet graded, so the monitor does not know it.
        if root := self._traces.held(ref.trace_id, ref.span_id) or (leaving and leaving.spans.get(ref.span_id)):
            labels = {**root.resource.attributes, **root.attributes}
            variant, stage = (str(labels.get(key) or "") for key in (_names.VARIANT, _names.STAGE))
            ref = RunRef(ref.trace_id, ref.span_id, ref.variant or variant, ref.stage or stage)
        if first := self.router.monitor.feedback(ref, decision, correct):
            attributes: Attributes = {_names.RUN_ID: str(given), _names.DECISION: decision}
            attributes |= {} if correct is None else {_names.CORRECT: correct}
            now, span_id = time.time_ns(), secrets.token_hex(8)
            span = Span(ref.trace_id, span_id, ref.span_id, _names.FEEDBACK, now, now, attributes, **_ORIGIN)
            self.router.outbox.submit(self.router.common.redacted([self.router.default.with_slices(span)]))
        return first

    def _turn(self) -> bool:
        """True if there may be more to release at once."""
        if time.monotonic() - self._ticked >= 1:
            self._ticked = time.monotonic()
            self.router.tick()
            self._release_overdue()
        return self.router.outbox.room() >= _ROOM_BYTES and self._release()

    def _release_overdue(self, everything: bool = False) -> None:
        if everything:
            self._send(everything=True)
        for spans in list(self.router.overdue(everything=everything)):
            self._submit(Piece(spans[0].trace_id, 0, 0, Memory(), {span.span_id: span for span in spans}))
        self._send(everything=everything)

    def _release(self, everything: bool = False) -> bool:
        size, until, is_cut = 0, time.monotonic() + _TURN_SECONDS, False
        for piece in self._traces.due(time.monotonic(), everything=everything):
            self.spans += len(piece.spans)
            self.metrics.spans.inc(len(piece.spans))
            self._submit(piece)
            if is_cut := (size := size + piece.size) >= _GROUP_BYTES or time.monotonic() > until:
                break
        self._send()
        return is_cut

    def _submit(self, piece: Piece) -> None:
        records: list[Record] = [*piece.spans.values(), *piece.logs]
        self._leaving[piece.trace_id] = piece
        try:
            self.router.submit(
                Job(
                    records,
                    functools.partial(self._done, piece),
                    piece.memory,
                    (),
                    Sight(counted=piece.counted),
                    piece.size,
                )
            )
        except Exception as error:
            _diagnostics.fault("processing traces", error)
            self.router.monitor.dropped("internal_error", len(records))
        if piece.trace_id in self._leaving:
            piece.counted = [*piece.counted, *piece.spans]  # As good as counted, since it waits with its conversation.
            self._traces.remember(piece)

    def _done(self, piece: Piece, evaluation: Evaluation, release: Release) -> None:
        self._leaving.pop(piece.trace_id, None)
        self._clean += release(evaluation, piece.memory)
        self.runs += len(evaluation.results)
        runs = [graded.run for graded in evaluation.results]
        piece.counted = [
            *piece.counted,
            *(run.span_id for run in runs),
            *(step.id for run in runs for step in run.steps),
        ]
        self._traces.remember(piece)

    def _send(self, *, everything: bool = False) -> None:
        self.router.turn(everything=everything)
        if self.router.is_idle:
            self._leaving.clear()
        clean, self._clean = self._clean, []
        try:
            self.router.outbox.submit(clean)
        except Exception as error:
            _diagnostics.fault("exporting spans", error)
            self.router.monitor.dropped("internal_error", len(clean))
