"""What a conversation's turns said and did, kept for the online judge, since any later turn may be sampled."""

import contextlib

import msgspec

from evaltrace._conversations import Change, Store, StoreAway, name_of
from evaltrace.contract import Contract
from evaltrace.grading import conversation_of
from evaltrace.run import Run

MAX_TURNS = 50


class EarlierTurns:
    def __init__(self, store: Store, contract: Contract) -> None:
        self._store, self._feature, self._seconds = store, contract.feature, contract.monitoring.conversation_idle

    def _name(self, run: Run) -> str:
        return name_of(self._feature, *conversation_of(run))

    def keep(self, run: Run) -> None:
        said = Run(
            id="", start_ns=run.start_ns, steps=run.steps, messages=run.messages, input=run.input, output=run.output
        )
        put = {run.trace_id + run.span_id: said}
        with contextlib.suppress(StoreAway):
            self._store.apply([Change("said", self._name(run), put, read=False, keep_seconds=self._seconds)])

    def before(self, run: Run) -> list[Run]:
        """The latest of them, in order of time. Raises StoreAway."""
        (facts,) = self._store.apply([Change("said", self._name(run))])
        turns = msgspec.convert(dict(facts or {}), dict[str, Run])
        order = sorted(
            (one for one in turns if turns[one].start_ns < run.start_ns), key=lambda one: turns[one].start_ns
        )
        if oldest := tuple(order[:-MAX_TURNS]):
            self._store.apply([Change("said", self._name(run), drop=oldest, read=False)])
        return [turns[one] for one in order[-MAX_TURNS:]]
