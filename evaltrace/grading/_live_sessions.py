"""The conversations that a live process remembers."""

from collections import OrderedDict

from evaltrace.grading._grader import Grader
from evaltrace.grading._sessions import conversation_of, too_long
from evaltrace.run import Graded, Run


class LiveSessions:
    """The recent conversations of a live process, in bounded memory. One thread at a time."""

    def __init__(self, *, max_conversations: int = 10_000, max_bytes: int = 32 << 20) -> None:
        self._max_conversations, self._max_bytes = max_conversations, max_bytes
        self._kept: OrderedDict[int, tuple[list[Run], int]] = OrderedDict()
        self._forgotten: OrderedDict[int, None] = OrderedDict()
        self._bytes = 0

    def grade(self, grader: Grader, run: Run) -> Graded:
        if not grader.has_session_rules or run.session is None:
            return grader.grade(run)
        key = hash(conversation_of(run))
        if key in self._forgotten:
            self._forgotten.move_to_end(key)
            return grader.grade(run, None, more=run.stop_reason is None)
        runs, size = self._kept.pop(key, ([], 0))
        earlier = sorted((r for r in runs if r.start_ns <= run.start_ns and r.id != run.id), key=lambda r: r.start_ns)
        graded = grader.grade(run, earlier, more=run.stop_reason is None)
        self._bytes -= size
        if too_long(runs):
            self._forget(key)
        else:
            kept = grader.remembered(run)
            size += _size(kept)
            self._kept[key] = [*(r for r in runs if r.id != run.id), kept], size
            self._bytes += size
        while len(self._kept) > self._max_conversations or self._bytes > self._max_bytes:
            oldest, (_, size) = self._kept.popitem(last=False)
            self._bytes -= size
            self._forget(oldest)
        return graded

    def _forget(self, key: int) -> None:
        # Otherwise its next run would be judged as if it were its first.
        self._forgotten[key] = None
        if len(self._forgotten) > 10 * self._max_conversations:
            self._forgotten.popitem(last=False)


def _size(run: Run) -> int:
    texts = [run.input, run.output, *run.retrieved, *(text for s in run.steps for text in (s.arguments, s.result))]
    return 1_000 + 600 * (len(run.steps) + len(run.approvals)) + sum(len(text) + 50 for text in texts if text)
