"""Grading a live run with the other runs of its conversation, in the order of their own times."""

import contextlib
import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from evaltrace._conversations import Change, EmbeddedStore, Store, StoreAway, name_of
from evaltrace.grading._grader import Grader
from evaltrace.grading._sessions import conversation_of, too_long
from evaltrace.run import Graded, Run, Verdict

_TOO_LONG = "too long"
_AWAY = Verdict("needs_review", "the store is away, so the earlier turns are not known")
_LOST = Verdict("needs_review", "the store has lost data, so the earlier turns are not known")

_Turn = tuple[float, Run]  # With when it was written.


class LiveSessions:
    """`wait_seconds`: how long after `write` a run is graded, at the least."""

    def __init__(self, store: Store | None = None, wait_seconds: float = 0) -> None:
        self._store, self._wait_seconds = store or EmbeddedStore(), wait_seconds

    def write(self, grader: Grader, run: Run) -> Change | None:
        """Each writes before it reads, so of two turns that end at once one sees the other. Gives the read."""
        if reading := _reading(grader, run):
            put = {run.trace_id + run.span_id: (time.time(), grader.remembered(run))}
            with contextlib.suppress(StoreAway):
                self._store.apply([replace(reading, put=put, read=False)])
        return reading

    def lacks_a_turn(self, grader: Grader, run: Run) -> bool:
        if not (run.turn and (reading := _reading(grader, run))):
            return False
        try:
            (facts,) = self._store.apply([reading])
        except StoreAway:
            return False
        return facts is not None and _TOO_LONG not in facts and len(facts) < run.turn

    def grade(self, grader: Grader, run: Run, *, written: bool = False) -> Graded:
        if not (reading := _reading(grader, run) if written else self.write(grader, run)):
            return grader.grade(run)
        more = run.stop_reason is None
        try:
            known = self._others(reading, run)
        except StoreAway:
            known = _AWAY
        if known is None:
            return grader.grade(run, None, more=more)
        if isinstance(known, Verdict):
            graded = grader.grade(run, None, more=more)
            return replace(graded, rules={**graded.rules, **dict.fromkeys(_unfailed(grader, graded), known)})
        seen, others = known
        graded = grader.grade(run, [one for _, one in others if one.start_ns <= run.start_ns], more=more)
        overtook = [one for at, one in others if one.start_ns > run.start_ns and at + self._wait_seconds <= seen]
        if overtook:
            before = [one for _, one in others if one.start_ns <= overtook[-1].start_ns and one is not overtook[-1]]
            return _with_hindsight(grader, graded, before, overtook[-1])
        return graded

    def _others(self, reading: Change, run: Run) -> tuple[float, list[_Turn]] | Verdict | None:
        (facts,) = self._store.apply([reading])
        lost = None if isinstance(self._store, EmbeddedStore) else _LOST
        if facts is None:
            return lost
        own = run.trace_id + run.span_id
        others = [msgspec.convert(one, _Turn) for field, one in facts.items() if field not in (_TOO_LONG, own)]
        if _TOO_LONG in facts or too_long([one for _, one in others]):
            turns = tuple(facts.keys() - {_TOO_LONG})
            self._store.apply([replace(reading, put={_TOO_LONG: True}, drop=turns, read=False)])
        if _TOO_LONG in facts or own not in facts:
            return None if _TOO_LONG in facts else lost
        return facts[own][0], sorted(others, key=lambda turn: turn[1].start_ns)


def _reading(grader: Grader, run: Run) -> Change | None:
    if not grader.has_session_rules or run.session is None:
        return None
    name = name_of(grader.contract.feature, *conversation_of(run))
    return Change("turns", name, keep_seconds=grader.contract.monitoring.conversation_memory)


def _unfailed(grader: Grader, graded: Graded) -> list[str]:
    rubric = grader.contract.rubric
    return [name for name, found in graded.rules.items() if rubric[name].scope == "session" and found.verdict != "fail"]


def _with_hindsight(grader: Grader, graded: Graded, before: Sequence[Run], later: Run) -> Graded:
    """A later turn was graded before this one came. A breach that takes both to see is charged to this one."""
    whole = sorted([*before, graded.run], key=lambda one: one.start_ns)
    then, now = (grader.grade(later, runs, more=True).rules for runs in (before, whole))
    missed = (name for name in _unfailed(grader, graded) if now[name].verdict == "fail" != then[name].verdict)
    return replace(graded, rules={**graded.rules, **{name: now[name] for name in missed}})
