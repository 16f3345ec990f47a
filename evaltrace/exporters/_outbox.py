"""The one way out: encodes redacted records, checks the bytes, and queues them for each destination."""

import itertools
import time
from collections.abc import Callable, Sequence

from evaltrace._files import StrPath
from evaltrace._records import Record
from evaltrace.exporters._base import Codec, Destination, Signal, by_signal
from evaltrace.exporters._batches import HoldsLiteral, Packer
from evaltrace.exporters._queue import Lane
from evaltrace.exporters._spool import Spool

MAX_BYTES = 64 << 20


class Outbox:
    """Each destination has a queue of at most `max_bytes` and a thread of its own, so none waits for another.

    For each destination, every record submitted is delivered, left in the spool, or passed to `on_drop`.
    """

    def __init__(
        self,
        destinations: Sequence[Destination],
        *,
        holds_literal: HoldsLiteral,
        on_drop: Callable[[str, int], None],
        spool: Spool | StrPath | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        if spool is not None:
            spool = spool if isinstance(spool, Spool) else Spool(spool)
            spool.prepare()
        self._holds_literal = holds_literal
        self._serials = itertools.count(1)
        self._lanes = [Lane(one, holds_literal, on_drop, spool, max_bytes) for one in destinations]
        self._routes: dict[tuple[Signal, Codec], list[Lane]] = {}
        for lane in self._lanes:
            for signal in lane.destination.signals:
                self._routes.setdefault((signal, lane.destination.codec), []).append(lane)

    def submit(self, records: Sequence[Record]) -> None:
        """Encodes once per format, on the calling thread. Waits for no socket or disk, and never raises."""
        found, serial = by_signal(records), next(self._serials)
        for (signal, codec), lanes in self._routes.items():
            if signal not in found:
                continue
            packer = Packer(codec, signal, serial, self._holds_literal)
            for batch in packer.pack(found[signal]):
                for lane in lanes:
                    lane.put(batch)
            for reason, count in packer.lost.items():
                for lane in lanes if count else ():
                    lane.lose(reason, count)

    def flush(self, timeout_seconds: float) -> bool:
        """True if all that was submitted has been delivered, and nothing was lost since the last flush."""
        deadline, serial = time.monotonic() + timeout_seconds, next(self._serials)
        for lane in self._lanes:
            lane.hurry()
        return all([lane.flush(serial, deadline) for lane in self._lanes])  # noqa: C419 (each lane must be asked)

    def close(self, timeout_seconds: float, *, final: bool = False) -> bool:
        """Flushes, then spools or counts what is left. `final` also shuts down exporters that the app gave us."""
        deadline, serial = time.monotonic() + timeout_seconds, next(self._serials)
        for lane in self._lanes:
            lane.hurry(closing=True)
        delivered = [lane.flush(serial, deadline) for lane in self._lanes]
        for lane in self._lanes:
            lane.close(deadline, final=final)
        return all(delivered)

    def after_fork(self) -> None:
        """Call in the child. What was queued is the parent's to send."""
        for lane in self._lanes:
            lane.after_fork()

    def describe(self) -> list[str]:
        return [lane.destination.describe() for lane in self._lanes]

    def room(self) -> int:
        """The bytes that the fullest queue can still take."""
        return min((lane.room() for lane in self._lanes), default=MAX_BYTES)
