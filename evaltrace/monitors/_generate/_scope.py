"""Which of a feature's series a rule file watches, such as production's and not staging's."""

import json
import re
from collections.abc import Iterable
from typing import Self

import re2
from msgspec import Struct

from evaltrace._errors import InputError
from evaltrace.monitors._families import FAMILIES
from evaltrace.monitors._queries import quote

LABEL = "selector"  # On what is recorded and fired, so that two rule files can share a Prometheus.
_MATCHER = re.compile(r'\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|[^,"\'~=\s][^,"\s]*)\s*(?:,|$)', re.ASCII)
_OURS = {
    *(label for family in FAMILIES.values() for label in family.labels),
    *("feature", "variant", "le", "window", "limit", "kind", "period", "day", "condition", "measure", "against"),
    *("severity", "owner", "alertname", "alertstate", LABEL),
}


class Scope(Struct, frozen=True):
    parts: tuple[tuple[str, str, str], ...] = ()  # Label, operator, value.

    @classmethod
    def parse(cls, texts: Iterable[str]) -> Self:
        parts = set()
        for text in texts:
            rest = text.strip()
            rest = rest[1:-1] if rest.startswith("{") and rest.endswith("}") else rest
            while True:
                part, rest = _take(rest, text)
                parts.add(part)
                if not rest.strip():
                    break
        equal = [label for label, operator, _ in parts if operator == "="]
        if twice := sorted(label for label in equal if equal.count(label) > 1):
            cause = f"--selector gives `{twice[0]}` two values, so it would match nothing."
            raise InputError(cause, f'For either value, write {twice[0]}=~"a|b".')
        return cls(tuple(sorted(parts)))

    @property
    def matchers(self) -> list[str]:
        return [f"{label}{operator}{quote(value)}" for label, operator, value in self.parts]

    @property
    def text(self) -> str:
        return ", ".join(self.matchers)

    @property
    def labels(self) -> dict[str, str]:
        exact = {label: value for label, operator, value in self.parts if operator == "=" and value}
        return exact | {LABEL: self.text} if self.parts else {}

    @property
    def example(self) -> dict[str, str] | None:
        """Labels of a target that is in scope. None if the patterns are too intricate to guess one."""
        found = {}
        for label in dict.fromkeys(label for label, _, _ in self.parts):
            own = [(operator, value) for name, operator, value in self.parts if name == label]
            words = [word for _, value in own for word in value.strip("()").split("|")]
            guesses = [*(value for _, value in own), *(re.sub(r"\.[*+]", "x", word) for word in words), "x"]
            fitting = [guess for guess in guesses if all(_holds(guess, *matcher) for matcher in own)]
            if not fitting:
                return None
            found[label] = fitting[0]
        return found


def _holds(found: str, operator: str, value: str) -> bool:
    return bool(re2.fullmatch(value, found) if "~" in operator else found == value) == operator.startswith("=")


def _take(rest: str, whole: str) -> tuple[tuple[str, str, str], str]:
    unreadable = InputError(
        f"--selector {whole!r} is not a list of label matchers.", 'Write it as namespace=prod or cluster=~"eu-.*".'
    )
    if not (found := _MATCHER.match(rest)):
        raise unreadable
    label, operator, value = found.groups()
    try:
        value = json.loads(value) if value.startswith('"') else value
    except ValueError:
        raise unreadable from None
    if label in _OURS or label.startswith("__"):
        cause = f"--selector names `{label}`, a label that the rules use themselves."
        raise InputError(cause, "Select by a label of the scrape target, such as namespace, cluster or job.")
    if "~" in operator:
        _check_pattern(label, value)
    return (label, operator, value), rest[found.end() :]


def _check_pattern(label: str, pattern: str) -> None:
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)  # Prometheus has the same syntax.
    except re2.error:
        cause = f"--selector gives `{label}` a pattern that Prometheus cannot read."
        raise InputError(cause, 'Write an RE2 expression, such as "eu-.*".') from None
