"""Grading a live run with the other runs of its conversation, in the order of their own times."""

import contextlib
import time
from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from evaltrace._conversations import Change, EmbeddedStore, Facts, Store, StoreAway, name_of
from evaltrace.grading._grader import Grader
from evaltrace.grading._sessions import conversation_of, too_long
from evaltrace.run import Graded, Run, Verdict

_TOO_LONG = "too long"
_AWAY = Verdict("needs_review", "the store is away, so the earlier turns are not known")
_LOST = Verdict("needs_review", "the store has lost data, so the earlier turns are not known")

_Turn = tuple[float, Run]  # With when it was written.


class _Start(msgspec.Struct):
    """Of a turn, which is slow to decode whole."""

    start_ns: int


class LiveSessions:
    """No clock says which of two turns saw the other: a host may stall, or be flushed, at any point."""

    def __init__(self, store: Store | None = None) -> None:
        self._store = store or EmbeddedStore()
        self.after_fork()

    def after_fork(self) -> None:
        self._ungraded: set[str] = set()  # Written here. Each will see every turn that is graded here before it.

    def write(self, grader: Grader, run: Run) -> Change | None:
        """Each writes before it reads, so of two turns that end at once one sees the other. Gives the read."""
        if reading := _reading(grader, run):
            put = {_id(run): (time.time(), grader.remembered(run))}
            self._ungraded.add(_id(run))
            with contextlib.suppress(StoreAway):
                self._store.apply([replace(reading, put=put, read=False)])
        return reading

    def awaits_a_turn(self, grader: Grader, run: Run) -> bool:
        """An earlier turn is known to be missing, or a later one may be about to fail on another host."""
        if not (reading := _reading(grader, run)):
            return False
        try:
            (facts,) = self._store.apply([reading])
        except StoreAway:
            return False
        if facts is None or _TOO_LONG in facts:
            return False
        if len(facts) < (run.turn or 0):
            return True
        starts = msgspec.convert(facts, dict[str, tuple[float, _Start]], from_attributes=True)
        if all(turn.start_ns <= run.start_ns or one in self._ungraded for one, (_, turn) in starts.items()):
            return False
        others = _others(facts, run)
        missed = self._missed(grader, reading, run, others)
        own = grader.grade(run, _before(run, others), more=True).rules if missed else {}
        return any(own[name].verdict != "fail" for name in missed)

    def grade(self, grader: Grader, run: Run, *, written: bool = False) -> Graded:
        if not (reading := _reading(grader, run) if written else self.write(grader, run)):
            return grader.grade(run)
        self._ungraded.discard(_id(run))
        try:
            others = self._read(reading, run)
        except StoreAway:
            others = _AWAY
        earlier = _before(run, others) if isinstance(others, list) else None
        graded = grader.grade(run, earlier, more=run.stop_reason is None)
        self._note(reading, run, failed := _failed(grader, graded))
        changed: dict[str, Verdict] = {}
        if isinstance(others, Verdict):
            changed = dict.fromkeys(_session_rules(grader), others)
        elif others:
            self._note(reading, others[-1], changed := self._missed(grader, reading, run, others))
        return replace(graded, rules={**graded.rules, **changed, **failed}) if changed else graded

    def _read(self, reading: Change, run: Run) -> list[Run] | Verdict | None:
        (facts,) = self._store.apply([reading])
        lost = None if isinstance(self._store, EmbeddedStore) else _LOST
        if facts is None:
            return lost
        others = _others(facts, run)
        if _TOO_LONG in facts or too_long(others):
            turns = tuple(facts.keys() - {_TOO_LONG})
            self._store.apply([replace(reading, put={_TOO_LONG: True}, drop=turns, read=False)])
        if _TOO_LONG in facts or _id(run) not in facts:
            return None if _TOO_LONG in facts else lost
        return others

    def _note(self, reading: Change, run: Run, failed: Collection[str]) -> None:
        if failed:
            put = {f"{_id(run)} {name}": True for name in failed}
            with contextlib.suppress(StoreAway):
                self._store.apply([replace(reading, kind="failures", put=put, read=False)])

    def _missed(self, grader: Grader, reading: Change, run: Run, others: Sequence[Run]) -> dict[str, Verdict]:
        """The breaches that the later turns do not show by themselves, and that none of them has failed for."""
        earlier = _before(run, others)
        if not (later := others[len(earlier) :]) or _id(later[-1]) in self._ungraded:
            return {}
        *between, last = later
        more = last.stop_reason is None
        if not (found := _failed(grader, grader.grade(last, [*earlier, run, *between], more=more))):
            return {}
        theirs = _failed(grader, grader.grade(last, between, more=more))
        try:
            noted = self._store.apply([replace(reading, kind="failures")])[0] or {}
        except StoreAway:
            noted = {}
        return {
            name: verdict
            for name, verdict in found.items()
            if name not in theirs and not any(f"{_id(one)} {name}" in noted for one in later)
        }


def _id(run: Run) -> str:
    return run.trace_id + run.span_id


def _others(facts: Facts, run: Run) -> list[Run]:
    turns = (msgspec.convert(one, _Turn)[1] for field, one in facts.items() if field not in (_TOO_LONG, _id(run)))
    return sorted(turns, key=lambda one: one.start_ns)


def _before(run: Run, others: Sequence[Run]) -> list[Run]:
    return [one for one in others if one.start_ns <= run.start_ns]


def _reading(grader: Grader, run: Run) -> Change | None:
    if not grader.has_session_rules or run.session is None:
        return None
    name = name_of(grader.contract.feature, *conversation_of(run))
    return Change("turns", name, keep_seconds=grader.contract.monitoring.conversation_memory)


def _session_rules(grader: Grader) -> list[str]:
    return [name for name, rule in grader.contract.rubric.items() if rule.scope == "session"]


def _failed(grader: Grader, graded: Graded) -> dict[str, Verdict]:
    return {name: graded.rules[name] for name in _session_rules(grader) if graded.rules[name].verdict == "fail"}
