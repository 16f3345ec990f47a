"""A pass of the filter that searches each message once, however many spans repeat it."""

import itertools
import operator
from typing import TypeVar

import msgspec

from evaltrace import _dialects
from evaltrace.redaction._hits import to_bytes, to_text
from evaltrace.redaction._memory import Memory
from evaltrace.redaction._record_rules import RecordRules
from evaltrace.redaction._seen import CLEAN, Outcome
from evaltrace.redaction._values import ValuePass

LEARNING = object()  # In place of the known values: the texts are read only for what they teach.
_STAND_IN_VALUE = "here"
_STAND_IN = f'[{{"messages":"{_STAND_IN_VALUE}"}}]'
_ALL_CLEAN = itertools.repeat(CLEAN)
_S = TypeVar("_S", str, bytes)


class RepeatingPass(ValuePass):
    rules: RecordRules

    def _repeated(self, text: str, values: object, *, is_history: bool) -> str:
        """For text that many spans hold. No secret runs from one message of a history into the next."""
        before, messages, after = (is_history and _dialects.history_in(text)) or ("", [], "")
        outline = before + _STAND_IN + after
        if messages and not (before and self._designates_list(outline, values)):
            around = self._each([outline], values)[0] if before else _STAND_IN
            if around.count(_STAND_IN) == 1:
                clean = self._each(messages, values)
                if clean is messages and around == outline:
                    return text
                return around.replace(_STAND_IN, to_text(b"[%b]" % b",".join(clean)))
        return self._each([text], values)[0]

    def _designates_list(self, outline: str, values: object) -> bool:
        """Then all that the messages hold is to be learnt, and the stand-in is not."""
        outcome = self.rules.seen.table(values).get(outline) or self._first_time(outline, values)
        return any(value == _STAND_IN_VALUE.encode() for value, _ in outcome.learnt)

    def _each(self, texts: list[_S], values: object) -> list[_S]:
        """Filters the texts that are new, and repeats for the others what it did before."""
        outcomes = list(map(self.rules.seen.table(values).get, texts))
        result, counts = texts, self.counts
        for place, known in itertools.compress(enumerate(outcomes), map(operator.is_not, outcomes, _ALL_CLEAN)):
            clean, removed, learnt = known or self._first_time(texts[place], values)
            for detector, count in removed:
                counts[detector] = counts.get(detector, 0) + count
            for value in learnt:
                self.memory.add(*value)
            if clean is not None:
                result = texts.copy() if result is texts else result
                result[place] = clean  # type: ignore[assignment]
        return result

    def _first_time(self, given: str | bytes, values: object) -> Outcome:
        seen = self.rules.seen
        if (outcome := seen.table(values).get(given) or seen.older(values, given)) is None:
            text = given if isinstance(given, str) else to_text(given)
            walk = ValuePass(self.rules, self.recalled or Memory(), recall=self.recalled is not None)
            is_idle = values is LEARNING and not self.rules.scanner.may_hold_fields(text)
            clean = text if is_idle else walk.text(text)
            learnt = () if self.recalled else tuple(walk.memory.values())
            if values is LEARNING or clean is text:
                outcome = Outcome(None, (), learnt) if learnt else CLEAN
            else:
                written = (
                    clean if isinstance(given, str) else msgspec.json.encode(clean) if walk.lost else to_bytes(clean)
                )
                outcome = Outcome(written, tuple(walk.counts.items()), learnt)
            if walk.lost:
                self.lost = True
                return outcome
        seen.keep(values, given, outcome)
        return outcome
