"""The ids that a run retrieved and cited, and so whether its answer had evidence."""

import re
from collections.abc import Iterator
from typing import Any, get_args

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._content import MARKER, flag, is_clean, parse, strings, text_of, value_of
from evaltrace._records import Span
from evaltrace.contract import Contract, Evidence, Source
from evaltrace.grading import check_key, regex
from evaltrace.run import Answer, Step

ANSWERS: dict[str | None, Answer] = {answer: answer for answer in get_args(Answer)}


def _walk(value: Any, path: list[str]) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, path)
    elif not path:
        yield from () if value is None else (value,)
    elif isinstance(value, dict):
        for item in value.values() if path[0] == "*" else [value.get(path[0])]:
            yield from _walk(item, path[1:])
    elif isinstance(value, str) and isinstance(inner := parse(value), dict | list):
        yield from _walk(inner, path)


def _ids(source: Source, content: str) -> list[str]:
    path = [part for part in re.split(r"\[\*?\]|\.|^\$", source.path or "") if part]
    found = [text_of(value) for value in _walk(value_of(content), path)]
    if source.pattern is None:
        return found
    pattern = regex(source.pattern)
    texts = (text.encode(errors="replace").decode() for text in found)
    return [
        match.group(1 if pattern.groups else 0) or match.group(0) for text in texts for match in pattern.finditer(text)
    ]


def _mentions(text: str, source_id: str) -> bool:
    if source_id.isdecimal():
        return f"[{source_id}]" in text  # Otherwise "30 days" would cite document 30.
    return source_id in text and bool(re.search(rf"(?<![\w-]){re.escape(source_id)}(?![\w-])", text))


class Found:
    """The ids seen so far in one run."""

    __slots__ = ("abstained", "cited", "exists", "retrieved", "searched", "unread")

    def __init__(self) -> None:
        self.retrieved: list[str] = []
        self.cited: list[str] = []
        self.exists = self.searched = self.unread = self.abstained = False

    def add_recorded(self, span: Span) -> None:
        get = span.attributes.get
        self.retrieved += strings(get(names.RETRIEVED))
        self.cited += strings(get(names.CITED))
        self.abstained |= flag(get(names.ABSTAINED))
        self.exists = True


class Sources:
    def __init__(self, contract: Contract) -> None:
        self._evidence = contract.evidence or Evidence()
        self.declared = contract.evidence is not None
        monitored = "no_evidence_rate" in contract.online_monitoring
        self.wanted = self.declared or monitored or any(rule.evidence for rule in contract.rubric.values())
        self.key = check_key("evidence", self._evidence.model_dump(exclude_defaults=True))
        self.reads_steps = bool(self._evidence.retrieved) or any(source.node for source in self._evidence.cited)

    def add_retriever(self, found: Found, span: Span) -> None:
        found.searched = True
        if self._evidence.retrieved or names.RETRIEVED in span.attributes:
            return
        ids = _dialects.documents(span) if _dialects.span_status(span) == "ok" else []
        found.retrieved += filter(None, ids or ())
        found.exists = True
        found.unread |= ids is None or not all(ids)

    def add_step(self, found: Found, step: Step) -> None:
        """A step gives what it retrieved in its result, and what it cites in its arguments or its result."""
        if step.status != "ok":
            return
        for sources, ids in ((self._evidence.retrieved, found.retrieved), (self._evidence.cited, found.cited)):
            for source in sources:
                if source.node == step.name or (not source.node and ids is found.retrieved and step.kind == "tool"):
                    content = [step.result] if ids is found.retrieved else [step.arguments, step.result]
                    ids += [one for text in content if text is not None for one in _ids(source, text)]
                    found.unread |= not all(map(is_clean, content))

    def answer(self, found: Found, output: str | None, *, ours: bool) -> Answer | None:
        """Adds the citations in the output to `found`. `ours`: the SDK was there to hear of any others."""
        in_output = [source for source in self._evidence.cited if not source.node]
        for source in in_output:
            found.cited += _ids(source, output) if output is not None else []
        if not (self._evidence.cited or found.cited) and found.retrieved and (found.searched or self.reads_steps):
            # An app that does not report its sources reports no citations: its answer cites the ids it mentions.
            found.cited += [one for one in found.retrieved if output and _mentions(output, one)]
            found.unread |= not (found.cited or is_clean(output) or ours)
        if not (found.exists or self.declared or (ours and self.wanted)):
            return None
        if found.abstained and not found.cited:
            return "abstained"
        if (in_output and not is_clean(output)) or MARKER in "".join(found.cited):
            return None
        if found.cited and set(found.cited) <= set(found.retrieved):
            return "supported"
        if found.unread or (found.cited and MARKER in "".join(found.retrieved)):
            return None
        return "fabricated" if found.cited else "none"
