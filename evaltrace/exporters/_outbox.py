"""The one way out: encodes redacted records, checks the bytes, and queues them for each destination."""

import itertools
import time
from collections.abc import Callable, Sequence

from evaltrace._files import StrPath
from evaltrace._records import Record
from evaltrace.exporters._base import Codec, Destination, Signal, by_signal
from evaltrace.exporters._batches import HoldsLiteral, Packer
from evaltrace.exporters._queue import ExportQueue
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
        without_content: Callable[[Sequence[Record]], list[Record]] | None = None,
    ) -> None:
        if without_content is None and any(one.content for one in destinations):
            raise ValueError('a destination with content="none" needs `without_content`')
        self._without_content = without_content if any(one.content for one in destinations) else None
        if spool is not None:
            spool = spool if isinstance(spool, Spool) else Spool(spool)
            spool.prepare()
        self._holds_literal = holds_literal
        self._serials = itertools.count(1)
        self._queues = [ExportQueue(one, holds_literal, on_drop, spool, max_bytes) for one in destinations]
        self._routes: dict[tuple[Signal, Codec, bool], list[ExportQueue]] = {}
        for queue in self._queues:
            for signal in queue.destination.signals:
                route = signal, queue.destination.codec, bool(queue.destination.content)
                self._routes.setdefault(route, []).append(queue)

    def submit(self, records: Sequence[Record]) -> None:
        """Encodes once per format, on the calling thread. Waits for no socket or disk, and never raises."""
        whole, serial = by_signal(records), next(self._serials)
        bare = by_signal(self._without_content(records)) if self._without_content else {}
        for (signal, codec, strict), queues in self._routes.items():
            found = bare if strict else whole
            if signal not in found:
                continue
            packer = Packer(codec, signal, serial, self._holds_literal)
            for batch in packer.pack(found[signal]):
                for queue in queues:
                    queue.put(batch)
            for reason, count in packer.lost.items():
                for queue in queues if count else ():
                    queue.lose(reason, count)

    def flush(self, timeout_seconds: float) -> bool:
        """True if all that was submitted has been delivered, and nothing was lost since the last flush."""
        deadline, serial = time.monotonic() + timeout_seconds, next(self._serials)
        for queue in self._queues:
            queue.hurry()
        return all([queue.flush(serial, deadline) for queue in self._queues])  # noqa: C419 (each queue must be asked)

    def close(self, timeout_seconds: float, *, final: bool = False) -> bool:
        """Flushes, then spools or counts what is left. `final` also shuts down exporters that the app gave us."""
        deadline, serial = time.monotonic() + timeout_seconds, next(self._serials)
        for queue in self._queues:
            queue.hurry(closing=True)
        delivered = [queue.flush(serial, deadline) for queue in self._queues]
        for queue in self._queues:
            queue.close(deadline, final=final)
        return all(delivered)

    def after_fork(self) -> None:
        """Call in the child. What was queued is the parent's to send."""
        for queue in self._queues:
            queue.after_fork()

    def describe(self) -> list[str]:
        return [q.destination.describe() + (", without content" if q.destination.content else "") for q in self._queues]

    def room(self) -> int:
        """The bytes that the fullest queue can still take."""
        return min((queue.room() for queue in self._queues), default=MAX_BYTES)
