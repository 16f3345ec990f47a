"""The online judge: a stable sample of live runs, scored on a thread of its own."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from evaltrace import _diagnostics, _names
from evaltrace._conversations import StoreAway
from evaltrace._errors import ContractError
from evaltrace._evidence import View, sampled, view
from evaltrace._judge import URL_VARIABLE, Judgment, Panel, as_attributes, has_endpoint
from evaltrace._pipeline import _values
from evaltrace._pipeline._earlier_turns import EarlierTurns
from evaltrace._records import Log, Scope, Span
from evaltrace.contract import Contract
from evaltrace.redaction import Memory
from evaltrace.run import Graded, Run

if TYPE_CHECKING:
    from evaltrace._pipeline._engine import Engine

MAX_WAITING = 100
MAX_WAITING_CHARACTERS = 16 << 20
WORKERS = 2

_SCOPE = Scope(_names.SCOPE)


class Judging:
    """Calling it closes it. With no panel it does nothing."""

    def __init__(self, engine: "Engine", contract: Contract, panel: Panel | None) -> None:
        self._engine, self._contract, self._panel = engine, contract, panel
        self._earlier, self._closed = EarlierTurns(engine.store, contract), False
        self._reset()
        self._unsubscribe = engine.subscribe(self._offer, with_spans=True) if panel else None

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Run, View, int]] = deque()
        self._characters = self._unfinished = self._workers = 0

    def _here(self) -> threading.Condition:
        # After a fork the workers are gone, and the waiting runs are the parent's to judge.
        if self._pid != os.getpid():
            self._reset()
        return self._changed

    def _offer(self, graded: Graded, spans: Sequence[Span]) -> None:
        run, judge = graded.run, self._contract.judge
        if run.session:
            self._earlier.keep(run)
        # A run that crashed or paused has no answer to score.
        if not (judge and run.status == "ok" and sampled(run, judge.sample)):
            return
        # Redacted before it waits, so that the queue holds no secret and the workers cannot reach one.
        engine, memory = self._engine, Memory()
        try:
            earlier = self._earlier.before(run) if run.session else []
        except StoreAway:
            engine.monitor.dropped("judge_busy", 1)
            return
        if run.session and self._contract.redaction.fields:
            _values.recall(engine.store, run.session, memory)
        engine.filter.records(spans, memory)
        seen = view(run, engine.filter, memory, earlier=earlier)
        run, size = replace(run, input=None, output=None, steps=(), messages=()), len(repr(seen))
        with self._here():
            if self._closed or len(self._waiting) >= MAX_WAITING or self._characters + size > MAX_WAITING_CHARACTERS:
                self._engine.monitor.dropped("judge_busy", 1)
                return
            self._waiting.append((run, seen, size))
            self._characters += size
            self._unfinished += 1
            self._changed.notify_all()
            if self._workers < min(WORKERS, self._unfinished):
                with contextlib.suppress(RuntimeError):  # No thread can start while Python is exiting.
                    threading.Thread(target=self._work, name="evaltrace-judge", daemon=True).start()
                    self._workers += 1

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                run, seen, size = self._waiting.popleft()
                self._characters -= size
            try:
                self._judge(run, seen)
            except Exception as error:
                _diagnostics.fault("judging a run", error)
                self._engine.monitor.dropped("internal_error", 1)
            finally:
                with self._changed:
                    self._unfinished -= 1
                    self._changed.notify_all()

    def _judge(self, run: Run, seen: View) -> None:
        assert self._panel
        for name in self._contract.criteria:
            judgment = self._panel.judge(seen, name)
            if not self._closed:
                self._report(run, judgment)

    def _report(self, run: Run, judgment: Judgment) -> None:
        engine, now = self._engine, time.time_ns()
        if judgment.cause in ("outage", "own_model"):
            _diagnostics.warn("the judge gave no verdict, so the run needs review", why=judgment.reason)
        engine.monitor.judged(run, judgment.criterion, judgment.verdict)
        if judgment.score is not None:
            engine.monitor.score(run, judgment.criterion, judgment.score)
        attributes = as_attributes(judgment, with_content=self._contract.redaction.content == "redacted")
        event = Log(
            run.trace_id, run.span_id, now, now, event_name=_names.EVALUATION_EVENT, attributes=attributes, scope=_SCOPE
        )
        engine.outbox.submit(engine.filter.records([event]))

    def flush(self, timeout_seconds: float = 10) -> bool:
        """True once every sampled run has been judged."""
        with self._here():
            return self._changed.wait_for(lambda: not self._unfinished, timeout_seconds)

    def __call__(self, timeout_seconds: float = 2) -> None:
        if self._closed or not (self._panel and self._unsubscribe):
            return
        self._unsubscribe()
        self.flush(timeout_seconds)
        with self._changed:
            self._closed = True
            if self._unfinished:
                self._engine.monitor.dropped("judge_busy", self._unfinished)
            self._unfinished -= len(self._waiting)
            self._waiting.clear()
            self._changed.notify_all()
        self._panel.close()


def attach(engine: "Engine", contract: Contract, judge: Any = None) -> Judging:
    """`judge`: None for the contract's endpoint if it has one, True to insist on it, False for none, or a URL."""
    if not isinstance(judge, bool | str | None):
        raise ContractError("`judge` must be a URL, True, False or None.", "Declare the judge in the contract.")
    wanted = bool(judge) or (judge is None and contract.judge is not None and contract.judge.sample > 0)
    if wanted and not judge and not has_endpoint(contract):
        _diagnostics.warn(f"live runs are not judged: set `judge.url` or {URL_VARIABLE}, or `judge.sample: 0`")
        wanted = False
    url = judge if isinstance(judge, str) else None
    return Judging(engine, contract, Panel(contract, engine.filter, url=url) if wanted else None)
