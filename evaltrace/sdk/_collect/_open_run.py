"""The spans that are graded and redacted together: a run's, or those above or outside any run."""

import collections
import contextlib
import time
from collections.abc import Iterator
from typing import Any

from evaltrace import _dialects, _names
from evaltrace._records import Attributes, Event, Log, Span
from evaltrace.redaction import Memory
from evaltrace.run import Approval
from evaltrace.sdk._otel._private import attributes_of

MAX_LABELS = 512
_RECENT_CONTENT, _UNEXPORTED = 16, 256


class OpenRun:
    """A run, or with `is_run` false the spans around one.

    The app's threads add to it as spans start. Only the pipeline's thread takes away.
    """

    __slots__ = (
        "_session",
        "above",
        "approvals",
        "attributes",
        "called_out",
        "content",
        "counted",
        "events",
        "executor",
        "held_since",
        "ids",
        "is_run",
        "lost",
        "members",
        "memory",
        "open",
        "recalled",
        "root",
        "root_executor",
        "root_id",
        "running",
        "seen",
        "sent",
        "sent_size",
        "size",
        "so_far",
        "trace_id",
        "unexported",
        "used",
        "waiting",
    )  # fmt: skip

    def __init__(self, trace_id: int, root_id: int, is_run: bool, above: "OpenRun | None" = None) -> None:
        self.trace_id, self.root_id, self.is_run, self.above = trace_id, root_id, is_run, above
        self.root: Any = None  # The live span, until it ends.
        self.running = True  # The root has not ended.
        self.open: set[int] = set()  # Started, and not yet seen to end by the pipeline.
        self.members: list[int] = []
        self.waiting: list[Span | Log] = []
        self.sent: list[Span] = []  # Exported early, and kept to grade the run.
        self.size = self.sent_size = 0
        self.counted = False
        self.seen = self.held_since = time.monotonic()
        self.lost: str | None = None  # Why the run cannot be seen whole.
        self.memory = Memory()
        # Until its span ends, content is out of the pipeline's sight; yet its designated values are already secret.
        self.content: collections.deque[str] = collections.deque(maxlen=_RECENT_CONTENT)
        self.unexported: collections.deque[dict[str, Any]] = collections.deque(maxlen=_UNEXPORTED)
        # What the app said of the run, bound for its root span.
        self.attributes: Attributes = {}
        self.events: list[Event] = []
        self.ids: dict[str, dict[str, None]] = {}
        self.executor: str | None = None
        self.root_executor: str | None = None
        self.approvals: list[Approval] = []
        self.used: set[str] = set()
        self.so_far: Any = None  # What enforced rules have seen of it.
        self.called_out: set[int] = set()  # The spans that passed their context to another service.
        self.recalled: str | None = None  # The conversation whose designated values are in `memory`.
        self._session: str | None = None

    @property
    def session(self) -> str | None:
        """As the app labelled it, or as its framework has written it on the root so far."""
        if (labelled := self.attributes.get(_names.SESSION)) or (root := self.root) is None:
            return labelled or self._session
        return _dialects.session(Span("", "", "", "", 0, 0, attributes_of(root)))

    @property
    def feature(self) -> str | None:
        return self.attributes.get(_names.FEATURE)

    def note_session(self, ended: Span | None) -> None:
        self._session = self._session or (_dialects.session(ended) if ended else None)

    def set(self, key: str, value: Any) -> None:
        if key not in self.attributes and len(self.attributes) >= MAX_LABELS:
            raise OverflowError("too many labels")
        self.attributes[key] = value

    def unseen(self, *, content: bool = True) -> Iterator[Any]:
        """Takes the values that the filter has yet to learn from."""
        for values in (self.unexported, self.content) if content else (self.unexported,):
            with contextlib.suppress(IndexError):  # Another thread may take the last one.
                while values:
                    yield values.popleft()
