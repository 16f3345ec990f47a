"""Grading a live run with the earlier runs of its conversation."""

from collections.abc import Sequence

import msgspec

from evaltrace._conversations import Change, EmbeddedStore, Store, StoreAway, name_of
from evaltrace.grading._grader import Grader
from evaltrace.grading._sessions import conversation_of, too_long
from evaltrace.run import Graded, Run

_TOO_LONG = "too long"


class LiveSessions:
    def __init__(self, store: Store | None = None) -> None:
        self._store = store or EmbeddedStore()

    def grade(self, grader: Grader, run: Run) -> Graded:
        if not grader.has_session_rules or run.session is None:
            return grader.grade(run)
        try:
            earlier = self._earlier(name_of(grader.contract.feature, *conversation_of(run)), grader.remembered(run))
        except StoreAway:
            earlier = None
        return grader.grade(run, earlier, more=run.stop_reason is None)

    def _earlier(self, conversation: str, run: Run) -> Sequence[Run] | None:
        """Written and read in one act, so of two turns that end at once the later sees the earlier."""
        (facts,) = self._store.apply([Change("turns", conversation, {run.trace_id + run.span_id: run})])
        if facts is None:
            return None
        others = [
            msgspec.convert(one, Run)
            for field, one in facts.items()
            if field not in (_TOO_LONG, run.trace_id + run.span_id)
        ]
        if _TOO_LONG in facts or too_long(others):
            turns = tuple(facts.keys() - {_TOO_LONG})
            self._store.apply([Change("turns", conversation, {_TOO_LONG: True}, drop=turns, read=False)])
        if _TOO_LONG in facts:
            return None
        return sorted((one for one in others if one.start_ns <= run.start_ns), key=lambda one: one.start_ns)
