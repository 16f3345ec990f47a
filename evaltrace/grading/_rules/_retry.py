"""The `retry` rule."""

import bisect
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from evaltrace._content import MARKER, is_clean, parse, text_of
from evaltrace._digest import canonical
from evaltrace._text import plural
from evaltrace.contract import Contract, Retry
from evaltrace.grading._rules._approval import digest_of
from evaltrace.grading._rules._edits import MAX_ADDED_STEPS, as_failed, changed, inserted
from evaltrace.grading._rules._input import RuleCheck, RuleInput, unless_gap, verdict
from evaltrace.grading._rules._kind import Mutants, RuleKind
from evaltrace.run import Run, Step, Verdict


def identities(calls: list[Step]) -> Sequence[Hashable | None]:
    """For calls of one tool, values that are equal when the arguments were. None where that cannot be known."""
    if all(step.kind != "tool" for step in calls):
        return [""] * len(calls)  # Other steps have no arguments.
    one_key = len({step.digest and step.digest[:8] for step in calls}) == 1 and calls[0].digest
    if not one_key and all(is_clean(step.arguments) for step in calls):
        return [canonical(step.arguments or "") for step in calls]
    digests = [digest_of(step) for step in calls]
    key_id = Counter(digest[:8] for digest in digests if digest).most_common(1)
    return [digest if digest and digest[:8] == key_id[0][0] else None for digest in digests]


def _visible(calls: list[Step]) -> Sequence[Hashable]:
    """Values that differ only when the arguments surely did."""
    values = [parse(step.arguments or "") for step in calls]
    if not all(isinstance(value, dict) for value in values):
        return [""] * len(calls)
    hidden = {key for value in values for key, part in value.items() if MARKER in key or MARKER in text_of(part)}
    return [canonical(text_of({key: value[key] for key in value.keys() - hidden})) for value in values]


def _repeats(calls: list[Step], same: Sequence[Hashable | None]) -> Iterator[tuple[Step, Step, int]]:
    """Each call that repeats a failed one, with that failure and its number among the repeats."""
    failures: dict[Hashable, tuple[Step, Step, int]] = {}
    for step, identity in zip(calls, same, strict=True):
        if identity is None:
            continue
        if identity not in failures:
            if step.status == "error":
                failures[identity] = step, step, 0
            continue
        first, latest, count = failures[identity]
        if first.precedes(step):
            yield step, latest if latest.precedes(step) else first, count + 1
            failures[identity] = first, step if step.status == "error" else latest, count + 1
        elif step.status == "error" and step.end_ns < first.end_ns:
            failures[identity] = step, latest, count


class _News:
    """The successful steps that were not themselves repeats."""

    def __init__(self, calls: dict[str, list[Step]]) -> None:
        fresh: dict[Hashable, Step] = {}
        for name, steps in calls.items():
            for step, identity in zip(steps, identities(steps), strict=True):
                if step.status == "ok":
                    fresh.setdefault((name, step.id if identity is None else identity), step)
        ordered = sorted(fresh.values(), key=lambda step: step.start_ns)
        self._starts = [step.start_ns for step in ordered]
        self._soonest_end = list(itertools.accumulate((step.end_ns for step in reversed(ordered)), min))[::-1]

    def between(self, failure: Step, repeat: Step) -> bool:
        first = bisect.bisect_left(self._starts, failure.end_ns)
        return first < len(self._starts) and self._soonest_end[first] <= repeat.start_ns


def _listed(error: str, errors: tuple[str, ...]) -> bool:
    return any(error == name or error.endswith(f".{name}") or name.endswith(f".{error}") for name in errors)


def _findings(
    rule: Retry, shown: RuleInput, repeats: Iterator[tuple[Step, Step, int]], news: _News | None
) -> Iterator[Verdict]:
    for step, failure, count in repeats:
        both, said = (step, failure), f"{step.name} failed and was repeated with the same arguments"
        if rule.max is not None and count > rule.max:
            yield verdict("fail", f"{said}; this was retry {count:,}, and the limit is {rule.max}", both)
        elif rule.errors and not is_clean(failure.error):
            yield verdict("needs_review", f"{said}, and the type of its error is not recorded", both)
        elif rule.errors and not _listed(failure.error or "", rule.errors):
            yield verdict("fail", f"{said}, but {failure.error} is not listed under `errors`", both)
        elif news and not news.between(failure, step):
            yield unless_gap(shown, verdict("fail", f"{said}, with nothing new in between", both))


def retry(rule: Retry, contract: Contract) -> RuleCheck:
    idle, passed = Verdict("pass", "no step failed"), Verdict("pass", "no failed call was repeated beyond the rule")

    def rule_check(shown: RuleInput) -> Verdict:
        failed = {step.name: None for step in shown.run.steps if step.status == "error"}
        if not failed:
            return unless_gap(shown, idle)
        calls: dict[str, list[Step]] = {}
        for step in shown.run.steps:
            if (rule.must_change or step.name in failed) and step.ran:
                calls.setdefault(step.name, []).append(step)
        news, doubt = _News(calls) if rule.must_change else None, None
        for steps in (calls[name] for name in failed if len(calls[name]) > 1):
            same = identities(steps)
            for found in _findings(rule, shown, _repeats(steps, same), news):
                if found.verdict == "fail":
                    return found
                doubt = doubt or found
            if None in same and not doubt:
                for found in _findings(rule, shown, _repeats(steps, _visible(steps)), news):
                    reason = f"{steps[0].name} failed and was called again, with arguments that cannot be compared"
                    doubt = Verdict("needs_review", reason, found.spans)
                    break
        return doubt or unless_gap(shown, passed)

    return rule_check


def blind_retry(run: Run, contract: Contract) -> Mutants:
    allowed = max((rule.retry.max or 0 for rule in contract.rubric.values() if rule.retry), default=4)
    times = min(allowed + 1, MAX_ADDED_STEPS)
    for step in {step.name: step for step in run.steps if step.ran and step.kind == "tool"}.values():
        broken = inserted(changed(run, as_failed(step)), step, [as_failed(step)] * times)
        yield f"fail {step.name} and retry it unchanged {plural(times, 'time')}", broken


RETRY = RuleKind(key="retry", compile=retry, mutate=blind_retry)
