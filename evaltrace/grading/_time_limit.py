"""Keeping a slow function of the user's from holding up every other run of a server."""

import queue
import threading
import time
from concurrent.futures import Future

from evaltrace.grading._rules._input import RuleCheck, RuleInput
from evaltrace.run import Verdict

CALL_SECONDS = 2.0
_FREE_SECONDS = 0.02  # A call that is quicker than this costs no allowance.
_SHARE = 0.25  # Of the server's time, which slower calls may take.
_TOO_SLOW = Verdict("needs_review", f"the function took over {CALL_SECONDS:g} s")
_NO_TIME = Verdict("needs_review", "the function was not called, since its earlier calls were too slow")


class TimeLimited:
    """The check runs on a thread of its own, since nothing can interrupt it."""

    def __init__(self, check: RuleCheck) -> None:
        self._check = check
        self._asked: queue.SimpleQueue[tuple[RuleInput, Future[Verdict]]] = queue.SimpleQueue()
        self._last: Future[Verdict] | None = None
        self._allowance, self._since = CALL_SECONDS, time.monotonic()

    def _answer(self) -> None:
        while True:
            shown, answer = self._asked.get()
            try:
                answer.set_result(self._check(shown))
            except Exception as error:
                answer.set_exception(error)

    def __call__(self, shown: RuleInput) -> Verdict:
        began = time.monotonic()
        self._allowance, self._since = min(CALL_SECONDS, self._allowance + (began - self._since) * _SHARE), began
        if self._last is None:
            threading.Thread(target=self._answer, name="evaltrace-rule", daemon=True).start()
        elif self._allowance <= 0 or not self._last.done():
            return _NO_TIME
        self._last = Future()
        self._asked.put((shown, self._last))
        try:
            return self._last.result(CALL_SECONDS)
        except TimeoutError:
            return _TOO_SLOW
        finally:
            self._allowance -= max(time.monotonic() - began - _FREE_SECONDS, 0)
