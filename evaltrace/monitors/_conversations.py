"""Counting once: one outcome for a conversation, and one decision for a run, whichever worker sees them."""

import functools
import hashlib
import operator
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evaltrace._conversations import Change, Facts, Store, name_of
from evaltrace.monitors._labels import NO_STAGE, RUN_VERDICTS, Labels
from evaltrace.monitors._tally import Increments, Outcome
from evaltrace.run import Run, RunRef

MAX_UNSAVED = 50_000  # While the store cannot be written.
PATIENCE_SECONDS = 60  # Feedback may overtake its run, which another host is still gathering.
MAX_CHECKS = 63  # They are kept as the bits of one integer.

_ERROR, _NO_EVIDENCE = 1, 2  # Bits, in the order of Labels.checks. Overrides are counted as feedback comes.
_RELIANCE = {(True, True): "right_accepted", (False, False): "wrong_caught",
             (False, True): "overreliance", (True, False): "underreliance"}  # fmt: skip

Result = tuple[str, str, int, int, int]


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
        self.clear()

    def clear(self) -> None:
        self._alone: defaultdict[Result, int] = defaultdict(int)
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
        conversation = self._name(variant, stage, run.session) if run.session else None
        if conversation is None:
            self._alone[result] += 1
        else:
            put, feature = {str(result[2:]): result}, self._labels.contract.feature
            self._changes.append(Change("conversations", conversation, put, read=False, group=feature))
        if (
            self._among_others
            or conversation is not None
            or outcome.slices
            or variant != self._labels.own
            or stage != NO_STAGE
            or not exported
        ):
            known = {"run": (outcome.slices, conversation, variant, stage), "exported": (exported,)}
            self._record(run.trace_id, run.span_id, known)

    def disown(self, trace_id: str, span_id: str) -> None:
        """The run is another feature's, and so is its feedback."""
        self._record(trace_id, span_id, {"other": (True,)})

    def _record(self, trace_id: str, span_id: str, facts: Facts) -> None:
        name, window = self._name(trace_id, span_id), self._settings.feedback_window
        self._changes.append(Change("runs", name, facts, read=False, keep_seconds=window))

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
        del self._changes[: -2 * MAX_UNSAVED], self.decisions[:-MAX_UNSAVED]

    def save(self, store: Store, out: Increments, *, patient: bool = True) -> bool:
        """False if the last feedback was not its run's first. It may be repeated, should the store fail."""
        for result, count in self._alone.items():
            self._count(result, count, out)
        store.apply(self._changes)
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

    def close_idle(self, store: Store, out: Increments) -> None:
        for facts in store.take_idle("conversations", self._labels.contract.feature, self._settings.conversation_idle):
            variants, stages, verdicts, checked, failed = zip(*facts.values(), strict=True)
            bits = (functools.reduce(operator.or_, some) for some in (checked, failed))
            self._count((variants[0], stages[0], max(verdicts), next(bits), next(bits)), 1, out)

    def _count(self, result: Result, count: int, out: Increments) -> None:
        variant, stage, verdict, checked, failed = result
        out.add(("conversations", variant, stage, RUN_VERDICTS[verdict]), count)
        for bit, check in enumerate(self._labels.checks):
            if checked >> bit & 1:
                out.add(("conversation_checks", variant, stage, check), count)
            if failed >> bit & 1:
                out.add(("conversation_failures", variant, stage, check), count)

    def _count_feedback(
        self, decisions: Sequence[_Feedback], found: Sequence[Facts | None], store: Store, out: Increments
    ) -> bool:
        runs = [(facts or {}).get("run") or ((), None, self._labels.own, NO_STAGE) for facts in found]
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
        shared: list[tuple[Change, str, str]] = []
        for one, facts, (listed, conversation, variant, stage) in zip(decisions, firsts, runs, strict=True):
            variant, stage, slices = one.variant or variant, one.stage or stage, tuple(map(tuple, listed))
            nonce, decision = facts.get("decided") or (None, one.decision)
            trace_id = None if one.run in unsent else one.trace_id
            if is_first := nonce == one.nonce:
                out.add(("feedback", variant, decision), slices=slices, trace_id=trace_id)
                counted = ("conversation_checks", *(() if decision == "accepted" else ("conversation_failures",)))
                put = dict.fromkeys(counted, nonce)
                shared.append((Change("firsts", conversation or one.run, put, keep_seconds=window), variant, stage))
            else:
                out.add(("feedback_repeats", variant))
            if one.correct is not None and one.nonce in facts.get("labelled", ()):
                out.add(
                    ("reliance", variant, _RELIANCE[bool(one.correct), decision == "accepted"]),
                    slices=slices,
                    trace_id=trace_id,
                )
        # A conversation is checked once, and overridden once, however many of its runs get feedback.
        for (change, variant, stage), won in zip(shared, store.apply([change for change, *_ in shared]), strict=True):
            for family, nonce in change.put.items():
                if won and won.get(family) == nonce:
                    out.add((family, variant, stage, "override_rate"))
        return is_first
