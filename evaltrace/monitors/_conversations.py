"""Counting once: one outcome for a conversation, and one decision for a run, whichever worker sees them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from evaltrace.monitors._labels import NO_STAGE, RUN_VERDICTS, Labels, Slices
from evaltrace.monitors._tally import Increments, Outcome
from evaltrace.monitors._workers._store import Store
from evaltrace.run import Run, RunRef

MAX_RUNS = 200_000  # Whose conversation, slices, variant and stage are remembered, for their feedback.
MAX_FIRSTS = 400_000  # A decision takes up to four. Past either limit the oldest are forgotten.
MAX_OPEN = 100_000  # Conversations. Past it the longest idle are closed early.
MAX_UNSAVED = 50_000  # While the store cannot be written.
MAX_CHECKS = 63  # They are kept as the bits of one integer.

_ERROR, _NO_EVIDENCE = 1, 2  # Bits, in the order of Labels.checks. Overrides are counted as feedback comes.
_RELIANCE = {(True, True): "right_accepted", (False, False): "wrong_caught",
             (False, True): "overreliance", (True, False): "underreliance"}  # fmt: skip
# Feedback is counted once for each of these; they make four keys out of a run's and its conversation's.
_DECIDED, _LABELLED, _CHECKED, _OVERRIDDEN = range(4)
_RESULT = "variant, stage, verdict, checked, failed"
_WORST = """ON CONFLICT (key) DO UPDATE SET at = excluded.at, verdict = max(verdict, excluded.verdict),
    checked = checked | excluded.checked, failed = failed | excluded.failed"""

Result = tuple[str, str, int, int, int]


def _key(text: str) -> int:
    """A session id may be personal data, so only its hash is kept."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), signed=True)


class Turns:
    """Runs and feedback since they were last saved."""

    def __init__(self, labels: Labels) -> None:
        self._labels, self._settings = labels, labels.contract.monitoring
        self._bits = {name: 1 << n for n, name in enumerate(labels.checks[:MAX_CHECKS]) if name in labels.signals}
        self._always = _ERROR | sum(self._bits.values())
        self.clear()

    def clear(self) -> None:
        self._alone: defaultdict[Result, int] = defaultdict(int)
        self._turns: list[tuple[int, str, str, int, int, int]] = []
        self._runs: list[tuple[int, int | None, Slices, str, str]] = []
        self.decisions: list[tuple[int, str | None, str | None, str, bool | None]] = []

    def add(self, run: Run, variant: str, outcome: Outcome, signals: Iterable[str]) -> None:
        stage = self._labels.stage(run.stage)
        checked, failed = self._always, _ERROR if run.status == "error" else 0
        if run.answer:
            checked |= _NO_EVIDENCE
            failed |= 0 if run.answer == "supported" else _NO_EVIDENCE
        for name in signals:
            failed |= self._bits.get(name, 0)
        result = variant, stage, RUN_VERDICTS.index(outcome.verdict), checked, failed
        conversation = _key(f"{variant}\0{stage}\0{run.session}") if run.session else None
        if conversation is None:
            self._alone[result] += 1
        else:
            self._turns.append((conversation, *result))
        if conversation is not None or outcome.slices or variant != self._labels.own or stage != NO_STAGE:
            self._runs.append((_key(run.trace_id + run.span_id), conversation, outcome.slices, variant, stage))

    def add_feedback(self, ref: RunRef, decision: str, correct: bool | None) -> None:
        """An app without the SDK writes a run id that names no variant or stage. Then the run's own are used."""
        variant = self._labels.variant(ref.variant) if ref.variant else None
        stage = self._labels.stage(ref.stage) if ref.stage else None
        self.decisions.append((_key(ref.trace_id + ref.span_id), variant, stage, decision, correct))

    def trim(self) -> None:
        del self._turns[:-MAX_UNSAVED], self._runs[:-MAX_UNSAVED], self.decisions[:-MAX_UNSAVED]

    def save(self, store: Store, now: float, out: Increments) -> bool:
        """True if the last feedback was its run's first. It may be repeated, should the transaction fail."""
        for result, count in self._alone.items():
            self._count(result, count, out)
        turns = [(key, now, *result) for key, *result in self._turns]
        store.insert("INSERT INTO conversations", turns, _WORST)
        if self._runs:
            store.insert("INSERT OR IGNORE INTO runs", self._runs)
            store.keep_latest("runs", MAX_RUNS)
        return bool(self.decisions) and self._count_feedback(store, now, out)

    def close_idle(self, store: Store, now: float, out: Increments) -> None:
        nth_latest = f"SELECT at FROM conversations ORDER BY at DESC LIMIT 1 OFFSET {MAX_OPEN}"
        crowded = f"CASE WHEN (SELECT count(*) FROM conversations) > {MAX_OPEN} THEN ({nth_latest}) ELSE 0 END"
        idle, cutoff = f"conversations WHERE at <= max(?, {crowded})", now - self._settings.conversation_idle
        if closed := store.select(f"{_RESULT}, count(*)", f"{idle} GROUP BY {_RESULT}", cutoff):
            store.execute(f"DELETE FROM {idle}", cutoff)
        for *result, count in closed:
            self._count(tuple(result), count, out)

    def _count(self, result: Result, count: int, out: Increments) -> None:
        variant, stage, verdict, checked, failed = result
        out.add(("conversations", variant, stage, RUN_VERDICTS[verdict]), count)
        for bit, check in enumerate(self._labels.checks):
            if checked >> bit & 1:
                out.add(("conversation_checks", variant, stage, check), count)
            if failed >> bit & 1:
                out.add(("conversation_failures", variant, stage, check), count)

    def _count_feedback(self, store: Store, now: float, out: Increments) -> bool:
        among = "IN (SELECT value FROM json_each(?))"
        runs = [decision[0] for decision in self.decisions]
        rows = store.select("run, json(slices), conversation, variant, stage", f"runs WHERE run {among}", runs)
        known: dict[int, Any] = {run: (tuple(map(tuple, slices)), *rest) for run, slices, *rest in rows}
        owners = [*runs, *(conversation for _, conversation, *_ in known.values() if conversation is not None)]
        keys, since = [owner ^ kind for owner in owners for kind in range(4)], now - self._settings.feedback_window
        seen: dict[int, str] = dict(store.select("key, value", f"firsts WHERE key {among} AND at > ?", keys, since))
        new = []

        def first(key: int, value: str = "") -> bool:
            if key in seen:
                return False
            seen[key] = value
            new.append((key, now, value))
            return True

        for run, named_variant, named_stage, decision, correct in self.decisions:
            slices, conversation, variant, stage = known.get(run, ((), None, self._labels.own, NO_STAGE))
            variant, stage = named_variant or variant, named_stage or stage
            if is_first := first(run ^ _DECIDED, decision):
                out.add(("feedback", variant, decision), slices=slices)
                if conversation is None or first(conversation ^ _CHECKED):
                    out.add(("conversation_checks", variant, stage, "override_rate"))
                if decision != "accepted" and (conversation is None or first(conversation ^ _OVERRIDDEN)):
                    out.add(("conversation_failures", variant, stage, "override_rate"))
            else:
                out.add(("feedback_repeats", variant))
            # A correctness label may come with a later decision, and is set against the first.
            if correct is not None and first(run ^ _LABELLED):
                accepted = seen[run ^ _DECIDED] == "accepted"
                out.add(("reliance", variant, _RELIANCE[bool(correct), accepted]), slices=slices)
        store.insert("REPLACE INTO firsts", new)
        store.keep_latest("firsts", MAX_FIRSTS)
        return is_first
