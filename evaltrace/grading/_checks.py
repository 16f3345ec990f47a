"""Checks on content. They are made before redaction and recorded, so a file without content grades alike."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from evaltrace._content import MALFORMED, MARKER, parse, text_of, value_of
from evaltrace.contract import Contract
from evaltrace.grading._matching import arguments_match, check_key, denies, has_argument, matches, reaches_inside
from evaltrace.run import Run

if TYPE_CHECKING:
    from evaltrace.redaction import Filter

YES, NO = "yes", "no"
Part = Literal["arguments", "result", "output"]

# Facts about content that every contract needs, recorded beside the checks.
BARE = "bare"  # On a step: its only argument was recorded without a name.
KEY = "key"  # On a step: the digest of its idempotency key. It is stored in an attribute of its own.
KEYLESS = "keyless"  # On a step: its arguments held no idempotency key.
UNRUN = "unrun"  # On a step: it failed before the tool was reached, as its arguments were not valid.
UNANSWERED = "unanswered"  # On a step: a model asked for it, and nothing shows whether it ran.
UNCONFIRMED = "unconfirmed"  # On a step: it ran, and whether it succeeded is a guess.
JOINED = "joined"  # On a run: it was put together from several traces.
WHY = "why:"  # On a run, before the key of a recorded verdict: its steps and reason. Stored apart, and filtered.
LABEL = "label"  # On a step or run: which of the contract's labels its outcome or stop reason was.
PARTIAL = "partial"  # On a run: the totals ("tokens", "cost_usd" or "both") that some model call is missing from.
RESUMES = "resumes"  # On a run: it continues an earlier one. "approved", if its input says that a person agreed.


class Check(Struct, frozen=True):
    key: str
    part: Part
    test: Callable[[str], str | None]  # One word, or None if the text cannot tell.
    older: str = ""  # The key of an earlier form of it, which found less: only its "yes" still holds.

    def on(self, text: str | None, recorded: Mapping[str, str]) -> str | None:
        if self.key in recorded:
            return recorded[self.key]
        if self.older and recorded.get(self.older) == YES:
            return YES
        try:
            return None if text is None else self.test(text)
        except RecursionError:
            return None


def _word(answer: bool | None) -> str | None:
    return None if answer is None else YES if answer else NO


def _pattern_check(name: str, part: Part, pattern: Any, test: Callable[[str], bool | None]) -> Check:
    key, older = check_key(name, pattern), ""
    if reaches_inside(pattern):
        # What was recorded under the plain key did not look into lists.
        key, older = check_key(name, pattern, "lists"), "" if denies(pattern) else key
    return Check(key, part, lambda text: _word(test(text)), older)


def arguments_check(pattern: dict[str, Any]) -> Check:
    return _pattern_check("args", "arguments", pattern, lambda text: arguments_match(pattern, text))


def result_check(pattern: Any) -> Check:
    return _pattern_check("result", "result", pattern, lambda text: matches(pattern, value_of(text)))


def presence_check(path: str, part: Part = "arguments") -> Check:
    if part == "result":
        there = {"result": {path: {"$exists": True}}}
        return Check(check_key("has", path, part), part, lambda text: _word(matches(there, {"result": value_of(text)})))
    return Check(check_key("has", path), "arguments", lambda text: _word(has_argument(path, text)))


def schema_check(part: Part, schema: dict[str, Any]) -> Check:
    """Gives YES, or the keyword that was broken."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    validator = kind(schema, registry=Registry())  # An empty registry never fetches a `$ref`.

    def broken(value: Any, redacted: bool) -> str | None:
        for error in validator.iter_errors(value):
            keyword = str(error.validator or "schema")
            seen = (
                list(error.instance) if keyword == "required" and isinstance(error.instance, dict) else error.instance
            )
            if not redacted or MARKER not in text_of(seen):
                return "".join(filter(str.isalpha, keyword.lower()))[:16]
        return None if redacted else YES

    def test(text: str) -> str | None:
        value, redacted = parse(text), MARKER in text
        try:
            if value is MALFORMED and part == "arguments":
                return None if redacted else "syntax"
            if isinstance(value, dict) or (isinstance(value, list) and part != "arguments"):
                return broken(value, redacted)
            if part == "arguments":
                # A bare argument: its name is known only if the schema has just one.
                names = list(schema.get("properties", ()))
                return broken({names[0]: value}, redacted) if len(names) == 1 else None
            # The text 42 may be a number or a string.
            found = broken(text, redacted)
            return found if found == YES or value is MALFORMED else broken(value, redacted)
        except (Unresolvable, ArithmeticError):
            return None

    return Check(check_key("schema", part, schema), part, test)


class Sensitive:
    """Whether the filter finds something in a run's output."""

    def __init__(self, contract: Contract) -> None:
        self._policy = contract.redaction
        # What is exported makes no difference to what is found.
        exported = {"content": "none", "content_sample": 1.0, "content_keys": ()}
        self.key = check_key("no_sensitive", self._policy.model_copy(update=exported).hash)

    @functools.cached_property
    def _filter(self) -> "Filter":
        from evaltrace.redaction import Filter

        return Filter(self._policy)

    def on(self, run: Run) -> str | None:
        if self.key in run.checks or run.output is None:
            return run.checks.get(self.key)
        count, seen = self._filter.findings, []
        if self._policy.fields:
            # A designated field's value is a secret wherever it comes back.
            seen = [run.input, *(text for step in run.steps for text in (step.arguments, step.result))]
        if len(count([*seen, run.output])) > (len(count(seen)) if seen else 0):
            return YES
        return None if MARKER in run.output else NO
