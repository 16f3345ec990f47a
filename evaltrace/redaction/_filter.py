"""The filter: a policy, applied to text, data, spans and log records."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from evaltrace._records import Record
from evaltrace.redaction._hits import to_bytes
from evaltrace.redaction._memory import Memory
from evaltrace.redaction._policy import Policy
from evaltrace.redaction._quoting import Quoting
from evaltrace.redaction._record_rules import RecordRules
from evaltrace.redaction._values import ValuePass, unique
from evaltrace.redaction._walker import RecordPass

_T = TypeVar("_T")
_P = TypeVar("_P", bound=ValuePass)
_ID_KEYS = frozenset(("id", "run", "run_id", "trace_id", "span", "span_id", "spans", "parent"))
_ID = re.compile(r"[0-9a-f]{16}|[0-9a-f]{32}|r1_[0-9a-f]{32}_[0-9a-f]{16}(?:_[a-z2-7]+)?")


class Filter:
    """Removes secrets under one policy. It never raises: what it cannot search, it replaces.

    With no policy, the built-in detectors apply. One filter can be shared between threads.
    """

    def __init__(self, policy: Policy | None = None) -> None:
        self.policy = policy or Policy()
        self._rules = RecordRules(self.policy)
        self.scanner, self._quoting = self._rules.scanner, Quoting(self._rules)
        self._literals = [to_bytes(literal) for literal in self.policy.literals]

    def _apply(
        self, kind: type[_P], work: Callable[[_P], _T], memory: Memory | None = None,
        counts: Counter[str] | None = None, *, learnt: bool = False,
    ) -> _T:  # fmt: skip
        memory = Memory() if memory is None else memory
        walk = kind(self._rules, memory, recall=learnt and bool(memory))
        result = work(walk)
        if memory and walk.recalled is None:
            walk = kind(self._rules, memory, recall=True)
            result = work(walk)
        if counts is not None and walk.counts:
            counts.update(walk.counts)
        return result

    def text(self, text: str) -> str:
        """The text with each secret replaced by `[REDACTED:<detector>]`. JSON stays valid."""
        if text in self._rules.clean:
            return text
        return self._apply(ValuePass, lambda walk: walk.text(text))

    def value(self, value: Any, memory: Memory | None = None) -> Any:
        """Filters nested mappings, lists and scalars, keys included. Any other object becomes its filtered repr."""
        return self._apply(ValuePass, lambda walk: walk.value(value), memory)

    def findings(self, value: Any) -> list[str]:
        """The names of the detectors that find something, once for each secret."""
        counts: Counter[str] = Counter()
        self._apply(ValuePass, lambda walk: walk.value(value), counts=counts)
        return list(counts.elements())

    def document(self, document: Any, _key: str = "") -> Any:
        """Filters a report of ours. Its keys are not the user's fields, and its numbers and ids are not secrets."""
        if isinstance(document, str):
            is_id = _key in _ID_KEYS and _ID.fullmatch(document) and not self.holds_literal(document.encode())
            return document if is_id else self.text(document)
        if isinstance(document, Mapping):
            result: dict[Any, Any] = {}
            for key, item in document.items():
                result[unique(self.document(key), result)] = self.document(item, key)
            return result
        if isinstance(document, list | tuple):
            return [self.document(item, _key) for item in document]
        return document

    def records(
        self, records: Sequence[Record], memory: Memory | None = None, counts: Counter[str] | None = None,
        *, _learnt: bool = False,
    ) -> list[Record]:  # fmt: skip
        """Filters the records of one run. `memory` carries its designated values from one call to the next."""
        if self.policy.content == "none" or self.policy.content_sample < 1:
            records = self._quoting.withheld(records, removed := list[object]())
            if removed:
                self.learn(removed, memory := Memory() if memory is None else memory)
        # `_learnt`: they have been through `learn_records`, which saves a pass.
        return self._apply(RecordPass, lambda walk: list(map(walk.record, records)), memory, counts, learnt=_learnt)

    def without_content(self, records: Sequence[Record]) -> list[Record]:
        """Records that have been filtered, as they would be under `content: none`."""
        return self._stricter.records(records)

    @functools.cached_property
    def _stricter(self) -> "Filter":
        return self if self.policy.content == "none" else Filter(self.policy.model_copy(update={"content": "none"}))

    def learn(self, values: Iterable[Any], memory: Memory) -> None:
        """Notes the designated values in content that will not pass through the filter, or not yet."""
        walk = RecordPass(self._rules, memory, recall=False)
        for value in values:
            walk.learn_from(value)

    def learn_records(self, records: Sequence[Record], memory: Memory) -> None:
        """Notes their designated values, at a part of the cost of filtering them."""
        walk = RecordPass(self._stricter._rules, memory, recall=False)
        for record in records:
            walk.record(record)

    def holds_literal(self, payload: bytes) -> bool:
        """The last check on outgoing bytes. It shares no code with the rest, so that one bug cannot blind both."""
        return any(literal in payload for literal in self._literals)
