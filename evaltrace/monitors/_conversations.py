"""Counting once: one outcome for a conversation, and one decision for a run, whichever worker sees them."""

import functools
import hashlib
import operator
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from evaltrace._conversations import Change, Facts, Store, name_of
from evaltrace.monitors._ages import NEW_USER, NO_USER, UNKNOWN, age_label, previous_label
from evaltrace.monitors._labels import NO_STAGE, RUN_VERDICTS, Labels, Slices
from evaltrace.monitors._rates import RATES
from evaltrace.monitors._tally import Increments, Outcome
from evaltrace.run import Run, RunRef

MAX_UNSAVED = 50_000  # While the store cannot be written.
PATIENCE_SECONDS = 60  # Feedback may overtake its run, which another host is still gathering.
MAX_CHECKS = 63  # They are kept as the bits of one integer.
MAX_TURNS = 32  # That are told apart in one conversation.
MAX_VISITS = 32  # Conversations that are remembered of one user.

_ERROR, _NO_EVIDENCE = 1, 2  # Bits, in the order of Labels.checks. Overrides are counted as feedback comes.
NO_CHECK = "none"
_EVENTS = {"conversation_checks": "checked", "conversation_failures": "failed"}
_RELIANCE = {(True, True): "right_accepted", (False, False): "wrong_caught",
             (False, True): "overreliance", (True, False): "underreliance"}  # fmt: skip

Result = tuple[str, str, int, int, int]  # Variant, stage, verdict, and the checks that applied and that failed.
Previous = float | str  # When the user's previous conversation began, or why there is none.


class _Turn(NamedTuple):
    result: Result
    began: float
    number: int | None
    run: str
    conversation: str | None
    user: str | None
    slices: Slices
    exported: bool


class _Feedback(NamedTuple):
    run: str
    variant: str | None
    stage: str | None
    decision: str
    correct: bool | None
    nonce: str  # Tells its own claim from another's, when a write is repeated.
    trace_id: str
    at: float


class Turns:
    """Runs and feedback since they were last saved.

    `among_others`: other hosts or features count runs too, so a run that is not on record may be theirs.
    `takes_unknown`: feedback on a run that nobody has on record is counted here.
    """

    def __init__(self, labels: Labels, *, among_others: bool = False, takes_unknown: bool = True) -> None:
        self._among_others, self._takes_unknown = among_others, takes_unknown
        self._early: list[_Feedback] = []
        self._labels, self._settings = labels, labels.contract.monitoring
        self._bits = {name: 1 << n for n, name in enumerate(labels.checks[:MAX_CHECKS]) if name in labels.signals}
        self._always = _ERROR | sum(self._bits.values())
        self._by_user = labels.contract.rollout.unit == "user"
        # Feedback can be put in its stage only if its run is on record.
        self._records_all = among_others or any(r.needs_feedback and r.name in labels.watched for r in RATES)
        self.clear()

    def clear(self) -> None:
        self._alone: defaultdict[tuple[Result, int], int] = defaultdict(int)
        self._turns: list[_Turn] = []
        self._changes: list[Change] = []
        self.decisions, self._early = self._early, []

    def add(self, run: Run, variant: str, outcome: Outcome, signals: Iterable[str], exported: bool) -> None:
        stage = self._labels.stage(run.stage)
        checked, failed = self._always, _ERROR if run.status == "error" else 0
        if run.answer:
            checked |= _NO_EVIDENCE
            failed |= 0 if run.answer == "supported" else _NO_EVIDENCE
        for name in signals:
            failed |= self._bits.get(name, 0)
        result = variant, stage, RUN_VERDICTS.index(outcome.verdict), checked, failed
        began = run.start_ns / 1e9 if run.timed and run.start_ns > 0 else time.time()
        conversation = self._name(variant, stage, run.session) if run.session else None
        user = self._name("user", stage, run.user) if self._by_user and run.user else None
        if not (conversation or user):
            self._alone[result, int(began)] += 1
        is_plain = exported and variant == self._labels.own and stage == NO_STAGE and not outcome.slices
        if conversation or user or self._records_all or not is_plain:
            name = self._name(run.trace_id, run.span_id)
            self._turns.append(_Turn(result, began, run.turn, name, conversation, user, outcome.slices, exported))

    def slices_of(self, store: Store, ref: RunRef) -> dict[str, str]:
        name = self._name(ref.trace_id, ref.span_id)
        if unsaved := next((turn for turn in reversed(self._turns) if turn.run == name), None):
            return dict(unsaved.slices)
        (facts,) = store.apply([Change("runs", name)])
        return dict(facts["run"][0]) if facts and "run" in facts else {}

    def disown(self, trace_id: str, span_id: str) -> None:
        """The run is another feature's, and so is its feedback."""
        self._changes.append(self._record(self._name(trace_id, span_id), {"other": (True,)}))

    def _record(self, run: str, facts: Facts) -> Change:
        return Change("runs", run, facts, read=False, keep_seconds=self._settings.feedback_window)

    def _name(self, *parts: str) -> str:
        """A session id may be personal data, and a conversation's name is also stored as a value."""
        text = name_of(self._labels.contract.feature, *parts)
        return hashlib.blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()

    def add_feedback(self, ref: RunRef, decision: str, correct: bool | None) -> None:
        """An app without the SDK writes a run id that names no variant or stage. Then the run's own are used."""
        variant = self._labels.variant(ref.variant) if ref.variant else None
        stage = self._labels.stage(ref.stage) if ref.stage else None
        run = self._name(ref.trace_id, ref.span_id)
        nonce, now = secrets.token_hex(6), time.monotonic()
        self.decisions.append(_Feedback(run, variant, stage, decision, correct, nonce, ref.trace_id, now))

    def trim(self) -> None:
        del self._turns[:-MAX_UNSAVED], self._changes[:-MAX_UNSAVED], self.decisions[:-MAX_UNSAVED]

    def save(self, store: Store, out: Increments, *, patient: bool = True) -> bool:
        """False if the last feedback was not its run's first. It may be repeated, should the store fail."""
        for (result, began), count in self._alone.items():
            self._count(result, count, out, began, NO_USER)
        self._save_turns(store, out)
        if not self.decisions:
            return True
        since = time.monotonic() - PATIENCE_SECONDS * (patient and self._among_others)
        found = store.apply([Change("runs", one.run) for one in self.decisions])
        ours, self._early = [], []
        for one, facts in zip(self.decisions, found, strict=True):
            if not facts and one.at > since:
                self._early.append(one)
            elif "run" in facts if facts else self._takes_unknown:
                ours.append((one, facts))
        if not ours:
            return True
        decisions, known = zip(*ours, strict=True)
        return self._count_feedback(decisions, known, store, out) or decisions[-1] is not self.decisions[-1]

    def _save_turns(self, store: Store, out: Increments) -> None:
        changes, earlier, feature = [*self._changes], _previous(self._turns, store), self._labels.contract.feature
        for turn in self._turns:
            previous = earlier.get(turn.run, NO_USER)
            known = (turn.slices, turn.conversation, *turn.result[:2], turn.began, previous)
            changes.append(self._record(turn.run, {"run": known, "exported": (turn.exported,)}))
            if turn.conversation:
                place = int(turn.run[:4], 16) % MAX_TURNS if turn.number is None else min(turn.number, MAX_TURNS)
                put = {f"{place} {turn.result[2:]}": (*turn.result, turn.began, turn.number, previous)}
                changes.append(Change("conversations", turn.conversation, put, read=False, group=feature))
            elif turn.user:
                self._count(turn.result, 1, out, turn.began, previous)
        store.apply(changes)

    def close_idle(self, store: Store, out: Increments) -> None:
        for facts in store.take_idle("conversations", self._labels.contract.feature, self._settings.conversation_idle):
            turns = sorted(facts.values(), key=operator.itemgetter(5))
            variants, stages, verdicts, checked, failed, began, numbers, previous = zip(*turns, strict=True)
            bits = (functools.reduce(operator.or_, some) for some in (checked, failed))
            # Only a gap shows a split: a conversation that resumes after a silence lacks its first turns too.
            seen = set() if None in numbers else {number for number in numbers if number < MAX_TURNS}
            has_gap = bool(seen) and max(seen) - min(seen) >= len(seen)
            is_several = len(turns) > 1 or (numbers[0] or 0) > 1
            more = {"turns": len(turns), "several_turns": is_several, "missing_turn": has_gap}
            known = next((one for one in previous if one != NO_USER), NO_USER)
            self._count((variants[0], stages[0], max(verdicts), next(bits), next(bits)), 1, out, began[0], known, more)

    def _count(
        self, result: Result, count: int, out: Increments, began: float, previous: Previous,
        more: Mapping[str, int] | None = None,
    ) -> None:  # fmt: skip
        variant, stage, verdict, checked, failed = result
        out.add(("conversations", variant, stage, RUN_VERDICTS[verdict]), count)
        ages = _ages(stage, began, previous)
        for event, times in {"ended": 1, "not_passed": verdict > 0, "turns": 1, **(more or {})}.items():
            if times:
                out.add(("outcomes", variant, stage, event, NO_CHECK, *ages), count * times)
        for bit, check in enumerate(self._labels.checks):
            for family, bits in zip(_EVENTS, (checked, failed), strict=True):
                if bits >> bit & 1:
                    _count_check(family, check, (variant, stage, *ages), count, out)

    def _count_feedback(
        self, decisions: Sequence[_Feedback], found: Sequence[Facts | None], store: Store, out: Increments
    ) -> bool:
        runs = [(facts or {}).get("run") or ((), None, self._labels.own, NO_STAGE, None, NO_USER) for facts in found]
        # An exemplar must lead somewhere. Of a run that is not known here, the feedback's own span was sent.
        unsent = {
            one.run for one, facts in zip(decisions, found, strict=True) if facts and not all(facts.get("exported", ()))
        }
        window = self._settings.feedback_window
        claims = []
        for one in decisions:
            # A correctness label may come with a later decision, and is set against the first.
            own = {"decided": (one.nonce, one.decision)} | ({} if one.correct is None else {"labelled": (one.nonce,)})
            claims.append(Change("firsts", one.run, own, keep_seconds=window))
        firsts, is_first = [facts or {} for facts in store.apply(claims)], False
        shared: list[tuple[Change, tuple[str, ...]]] = []
        for one, facts, (listed, conversation, variant, stage, began, previous) in zip(
            decisions, firsts, runs, strict=True
        ):
            variant, stage, slices = one.variant or variant, one.stage or stage, tuple(map(tuple, listed))
            nonce, decision = facts.get("decided") or (None, one.decision)
            trace_id = None if one.run in unsent else one.trace_id
            if is_first := nonce == one.nonce:
                out.add(("feedback", variant, decision), slices=slices, trace_id=trace_id)
                counted = ("conversation_checks", *(() if decision == "accepted" else ("conversation_failures",)))
                put = dict.fromkeys(counted, nonce)
                claim = Change("firsts", conversation or one.run, put, keep_seconds=window)
                shared.append((claim, (variant, stage, *_ages(stage, began, previous))))
            else:
                out.add(("feedback_repeats", variant))
            if one.correct is not None and one.nonce in facts.get("labelled", ()):
                out.add(
                    ("reliance", variant, _RELIANCE[bool(one.correct), decision == "accepted"]),
                    slices=slices,
                    trace_id=trace_id,
                )
        # A conversation is checked once, and overridden once, however many of its runs get feedback.
        for (change, labels), won in zip(shared, store.apply([change for change, *_ in shared]), strict=True):
            for family, nonce in change.put.items():
                if won and won.get(family) == nonce:
                    _count_check(family, "override_rate", labels, 1, out)
        return is_first


def _count_check(family: str, check: str, labels: Sequence[str], count: int, out: Increments) -> None:
    variant, stage, *ages = labels
    out.add((family, variant, stage, check), count)
    out.add(("outcomes", variant, stage, _EVENTS[family], check, *ages), count)


def _ages(stage: str, began: float | None, previous: Previous) -> tuple[str, str]:
    now = time.time()
    age = "0" if stage != NO_STAGE else UNKNOWN if began is None else age_label(now - began)
    return age, previous if isinstance(previous, str) else previous_label(now - previous)


def _previous(turns: Sequence[_Turn], store: Store) -> dict[str, Previous]:
    """By run, for those that name their user."""
    visits = [(turn.run, turn.user, turn.conversation or turn.run, turn.began) for turn in turns if turn.user]
    if not visits:
        return {}
    found = store.apply([Change("firsts", user, {visit: (began,)}) for _, user, visit, began in visits])
    previous: dict[str, Previous] = {}
    surplus = {}
    for (run, user, visit, began), facts in zip(visits, found, strict=True):
        order = sorted((start, name) for name, (start,) in {visit: (began,), **(facts or {})}.items())
        place = [name for _, name in order].index(visit)
        previous[run] = order[place - 1][0] if place else NEW_USER
        if len(order) > MAX_VISITS:
            surplus[user] = tuple(name for _, name in order[: -MAX_VISITS // 4])
    store.apply([Change("firsts", user, drop=names, read=False) for user, names in surplus.items()])
    return previous
