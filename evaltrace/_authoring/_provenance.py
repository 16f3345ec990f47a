"""Which `origin` and `needs` rules held in every recorded run."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evaltrace.grading import leaves, occurs, result_text, values_of
from evaltrace.run import Run, Step

USER = "user"
_MAX_STEPS, _MAX_PATHS = 200, 2000
_IDENTIFIES = re.compile(r"(?:^|[._])(?:ids?|number|code|key|email|url|path|account|sku|iban)$|[a-z]Ids?$")
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)

_Argument = tuple[str, str]  # A tool, and a path in its arguments.
_Texts = list[tuple[str, str]]  # With the tool that gave each, or USER.
_Values = list[tuple[tuple[str, str], dict[str, Any]]]  # By tool and part.


def _paths(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        yield from (found for item in value for found in _paths(item, path))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _paths(item, f"{path}.{key}".lstrip(".")) if _WORD.fullmatch(key) else ()
    elif _IDENTIFIES.search(path) and value is not None:
        yield path, value


def _read_before(run: Run, step: Step, earlier: list[Step]) -> tuple[_Texts, _Values]:
    texts = [(one.name, result_text(one.result)) for one in earlier if one.result]
    texts += [(USER, m.text) for m in run.messages if m.role == USER and m.text and m.time_ns <= step.start_ns]
    parts = ((one.name, *pair) for one in earlier if one.name != step.name for pair in values_of(one).items())
    return texts, [((name, part), given) for name, part, given in parts if isinstance(given, dict)]


class Provenance:
    def __init__(self) -> None:
        self.runs: Counter[_Argument] = Counter()
        self.origins: dict[_Argument, set[str] | None] = {}  # Where its values came from. None: one came from nowhere.
        self.needs: dict[_Argument, set[tuple[str, str]]] = {}  # The tools, and their parts, that always had it first.

    def add(self, run: Run) -> None:
        """The work grows with the square of a run's steps, so nothing is claimed for the tools of a very long one."""
        seen, calls = set[_Argument](), [step for step in run.steps if step.kind == "tool" and step.ran]
        for step in calls:
            earlier = (
                [one for one in calls if one.status == "ok" and one.precedes(step)] if len(calls) <= _MAX_STEPS else []
            )
            paths = list(_paths(values_of(step).get("args")))
            texts, values = _read_before(run, step, earlier) if paths else ([], [])
            for path, value in paths:
                if (argument := (step.name, path)) in self.origins or len(self.origins) < _MAX_PATHS:
                    seen.add(argument)
                    self._note_origin(argument, value, texts)
                    had = {where for where, given in values if given.get(path) == value}
                    self.needs[argument] = self.needs.get(argument, had) & had
        self.runs.update(seen)

    def _note_origin(self, argument: _Argument, value: Any, texts: _Texts) -> None:
        for text in leaves(value):
            found = [name for name, read in texts if occurs(text, read)]
            if (known := self.origins.setdefault(argument, set())) is not None and known.isdisjoint(found):
                self.origins[argument] = known | set(found[:1]) if found else None
