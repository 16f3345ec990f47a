"""The `origin` rule: an argument's value was read somewhere, and not made up."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from evaltrace._content import MARKER, text_of
from evaltrace.contract import USER, Contract, Origin
from evaltrace.grading._rules._edits import changed, garbled
from evaltrace.grading._rules._input import RuleCheck, RuleInput, each_step, unless_gap, unreadable, verdict
from evaltrace.grading._rules._kind import Mutants, RuleKind
from evaltrace.grading._selectors import Matcher
from evaltrace.grading._values import at_path, decoded, leaves, values_of
from evaltrace.run import Run, Step, Verdict

# "12" is not in "order-12", "1.12" or "12@example.com".
_TOKEN = re.compile(r"\w+(?:[.@-]\w+)*")
_JOINED_BEFORE, _JOINED_AFTER = re.compile(r"\w[.@-]?\Z"), re.compile(r"[.@-]?\w")
_FEW = 4  # For more calls than this, the sources are indexed.


def occurs(value: str, text: str) -> bool:
    start = text.find(value)
    while start >= 0:
        before = _TOKEN.match(value) and _JOINED_BEFORE.search(text, max(start - 2, 0), start)
        if not (before or (_TOKEN.match(value[-1]) and _JOINED_AFTER.match(text, start + len(value)))):
            return True
        start = text.find(value, start + 1)
    return False


def result_text(result: str) -> str:
    """With JSON's escapes undone. A key counts too: a result may list things by their ids."""
    plain = "\\" not in result and ".0" not in result
    return result if plain else "\0".join(leaves(decoded(result), keys=True))


class _Sources:
    """What had been read by each call. Calls are asked about in order of their start."""

    def __init__(self, read: list[tuple[int, int, str | None, bool]], *, indexed: bool) -> None:
        self._later = sorted(read, key=lambda source: source[:2], reverse=True)  # End, start, text, and if it is sure.
        self._texts: list[str] = []
        self._by_token: dict[str, list[str]] | None = {} if indexed else None
        self.hidden = False

    def reach(self, call: Step) -> None:
        while self._later and self._later[-1][0] <= call.start_ns and self._later[-1][1] < call.end_ns:
            *_, text, sure = self._later.pop()
            self.hidden = self.hidden or text is None or not sure or MARKER in text
            if text is not None and sure:
                self._texts.append(text)
                for token in () if self._by_token is None else set(_TOKEN.findall(text)):
                    self._by_token.setdefault(token, []).append(text)  # type: ignore[union-attr]

    def hold(self, value: str) -> bool:
        texts = self._texts
        if self._by_token is not None and (tokens := _TOKEN.findall(value)):
            texts = min((self._by_token.get(token, []) for token in tokens), key=len)
        return any(occurs(value, text) for text in reversed(texts))


def origin(rule: Origin, contract: Contract) -> RuleCheck:
    guarded = Matcher(rule.step, contract)
    givers = [Matcher(selector, contract, ("ok",)) for selector in rule.sources if selector != USER]
    places = [f"the result of an earlier {giver.text}" for giver in givers] + ["the user's words"] * (
        USER in rule.sources
    )

    def read(run: Run) -> Iterator[tuple[int, int, str | None, bool]]:
        for giver in givers:
            for steps, sure in zip(giver.find(run.steps), (True, False), strict=True):
                yield from (
                    (s.end_ns, s.start_ns, s.result and result_text(s.result), sure) for s in steps if s.kind == "tool"
                )
        if USER in rule.sources:
            said = [(message.time_ns, -1, message.text, True) for message in run.messages if message.role == "user"]
            yield from said or [(0, -1, None, True)]

    def rule_check(shown: RuleInput) -> Verdict:
        sources = _Sources(list(read(shown.run)), indexed=len(shown.judged) > _FEW)

        def objection(step: Step) -> Verdict | None:
            if (arguments := values_of(step).get("args")) is None:
                return unreadable([step]) if step.kind == "tool" else None
            sources.reach(step)
            doubt = None
            for path in rule.args:
                for value in leaves(list(at_path(arguments, path))):
                    if MARKER not in value and sources.hold(value):
                        continue
                    if MARKER in value or sources.hidden:
                        doubt = f"where the `{path}` of {step.name} came from cannot be told: content is missing"
                        continue
                    failed = verdict("fail", f"the `{path}` of {step.name} is not in {' or '.join(places)}", [step])
                    shown_as = {"args": _nested(path.split("."), value)}
                    return unless_gap(shown, replace(failed, _values=text_of(shown_as)))
            return verdict("needs_review", doubt, [step]) if doubt else None

        return each_step(shown, guarded, objection, "used only values that had been read")

    return rule_check


def _nested(path: list[str], value: str) -> object:
    return {path[0]: _nested(path[1:], value)} if path else value


def invent_value(run: Run, contract: Contract) -> Mutants:
    for rule in (rule.origin for rule in contract.rubric.values() if rule.origin):
        for step in {step.name: step for step in Matcher(rule.step, contract).find(run.steps)[0]}.values():
            given = values_of(step).get("args")
            if any(any(leaves(list(at_path(given, path)))) for path in rule.args) and (other := garbled(step)):
                yield f"make up the arguments of {step.name}", replace(changed(run, other), checks={})


ORIGIN = RuleKind(
    key="origin",
    compile=origin,
    reads=lambda rule: {"arguments", "result", *(["user"] if USER in rule.sources else [])},
    needed=(("from",),),
    mutate=invent_value,
)
