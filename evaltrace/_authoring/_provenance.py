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


def _paths(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        yield from (found for item in value for found in _paths(item, path))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _paths(item, f"{path}.{key}".lstrip(".")) if _WORD.fullmatch(key) else ()
    elif _IDENTIFIES.search(path) and value is not None:
        yield path, value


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
            for path, value in _paths(values_of(step).get("args")):
                if (step.name, path) in self.origins or len(self.origins) < _MAX_PATHS:
                    seen.add((step.name, path))
                    self._note(run, step, earlier, path, value)
        self.runs.update(seen)

    def _note(self, run: Run, step: Step, earlier: list[Step], path: str, value: Any) -> None:
        argument = step.name, path
        texts = [(one.name, result_text(one.result)) for one in earlier if one.result]
        texts += [
            (USER, one.text) for one in run.messages if one.role == USER and one.text and one.time_ns <= step.start_ns
        ]
        for text in leaves(value):
            found, known = (
                [name for name, read in texts if occurs(text, read)],
                self.origins.setdefault(argument, set()),
            )
            if known is not None and known.isdisjoint(found):
                self.origins[argument] = known | set(found[:1]) if found else None
        had = {
            (one.name, part)
            for one in earlier
            for part, given in values_of(one).items()
            if one.name != step.name and isinstance(given, dict) and given.get(path) == value
        }
        self.needs[argument] = self.needs.get(argument, had) & had
