"""Hands redacted records to our destinations and to the app's own processors."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from evaltrace._pipeline import Router
from evaltrace._records import Record
from evaltrace.exporters import by_signal
from evaltrace.sdk._collect._pace import Pace
from evaltrace.sdk._otel._bridge import LogBridge, SpanBridge
from evaltrace.sdk._otel._convert import within_limit
from evaltrace.sdk._otel._protect import without_literals
from evaltrace.sdk._otel._providers import late_unguarded_exporters


@dataclass(frozen=True, slots=True, kw_only=True)
class Delivery:
    router: Router
    bridges: Sequence[SpanBridge | LogBridge]
    length_limit: int | None
    from_environment: bool  # Our destinations come from the `OTEL_*` variables.
    unguarded_exporters: Sequence[str]  # Exporters on providers that we could not join.

    def deliver(self, records: list[Record], pace: Pace) -> None:
        if (limit := self.length_limit) is not None:
            records = [within_limit(record, limit) for record in records]
        signals = by_signal(records)
        # An OTLP exporter of the app's reads the same variables, so the backend would get everything twice.
        theirs = [bridge.signal for bridge in self.bridges if bridge.otlp and self.from_environment]
        self.router.outbox.submit([one for signal, some in signals.items() if signal not in theirs for one in some])
        for bridge in self.bridges:
            if bridge.guarded:
                for record in without_literals(signals.get(bridge.signal, ()), self.router.filter):
                    bridge.pass_on(record)
                    pace.give_way()

    def flush_guarded(self, timeout_seconds: float) -> bool:
        bridges = [bridge for bridge in self.bridges if bridge.guarded]
        results: list[bool] = []
        if not bridges:
            return True
        try:
            # On a thread, since the SDK's processors ignore their timeout.
            flushes = (bridge.flush_guarded(timeout_seconds) for bridge in bridges)
            thread = threading.Thread(target=results.extend, args=(flushes,), name="evaltrace-flush", daemon=True)
            thread.start()
        except RuntimeError:  # No thread can start at exit. The provider's own exit handler flushes them next.
            return True
        thread.join(timeout_seconds)
        return results == [True] * len(bridges)

    def bypasses(self) -> list[str]:
        """What is known to see telemetry that has not been redacted."""
        found = [
            *self.unguarded_exporters,
            *late_unguarded_exporters(),
            *(name for bridge in self.bridges for name in bridge.unguarded),
        ]
        return found + ["a provider that has removed evaltrace" for bridge in self.bridges if not bridge.installed]
