"""A run's path, and a rule's finding on it, as text. ASCII, since CI logs and Windows pipes mangle arrows."""

import itertools
import json
from collections.abc import Iterator
from itertools import groupby

from evaltrace._content import parse
from evaltrace._text import plural, shortened, some
from evaltrace.run import Graded, Run, Step, Verdict

OPEN = ("fail", "needs_review")  # The verdicts that someone must look at.
NO_CONTENT = (
    "Messages, arguments and results are hidden, because the contract says `content: none`, which is the default. "
    "To see them, set `redaction: {content: redacted}` and run this command again. "
    "Traces that were recorded under `none` must be recorded again."
)
_WHOLE = 16  # A longer path is cut down to its ends and the steps around the offending one.


def offending_index(run: Run, verdict: Verdict) -> int | None:
    if not verdict.spans:
        return None
    return next((index for index, step in enumerate(run.steps) if step.id == verdict.spans[0]), None)


def step_text(step: Step) -> str:
    note = step.outcome if step.status == "ok" else step.status
    return f"{step.name}[{note}]" if note else step.name


def _links(run: Run, offending: int | None) -> Iterator[tuple[str, str]]:
    for index, step in enumerate(run.steps):
        before = run.steps[index - 1]
        ordered = index == 0 or before.precedes(step) or step.parent == before.id
        yield "->" if ordered else "+", f">>{step_text(step)}<<" if index == offending else step_text(step)


def path_text(run: Run, offending: int | None = None) -> str:
    """`start -> a x3 -> >>b[error]<< + c -> end`, where `+` joins steps that have no order."""
    groups = [(joint, text, len(list(same))) for (joint, text), same in groupby(_links(run, offending))]
    centre, passed = 0, 0
    while offending is not None and (passed := passed + groups[centre][2]) <= offending:
        centre += 1

    def kept(index: int) -> bool:
        return len(groups) <= _WHOLE or index < 3 or index >= len(groups) - 3 or abs(index - centre) <= 4

    parts = ["start"]
    for keep, indexes in groupby(range(len(groups)), kept):
        stretch = [groups[index] for index in indexes]
        if keep:
            parts += [f"{joint} {text}{f' x{times}' if times > 1 else ''}" for joint, text, times in stretch]
        else:
            parts.append(f"-> ({plural(sum(times for _, _, times in stretch), 'more step')})")
    return " ".join([*parts, {"ok": "-> end", "error": "-> end[error]", "pending": "-> (paused)"}[run.status]])


def title(run: Run) -> str:
    """What a person would call the run. Empty if it has only an id."""
    name = {"case": run.case} if run.case else {"session": run.session}
    labels = name | {"trial": run.trial, "turn": None if run.turn == 1 else run.turn} if run.case or run.session else {}
    return ", ".join(f"{key} {value}" for key, value in labels.items() if value is not None)


def open_rules(graded: Graded) -> dict[str, Verdict]:
    """The failed rules, and then those that need review."""
    return {rule: found for wanted in OPEN for rule, found in graded.rules.items() if found.verdict == wanted}


def blamed_rules(graded: Graded) -> dict[int, list[str]]:
    """The open rules, by the index of their offending step."""
    blamed: dict[int, list[str]] = {}
    for rule, verdict in open_rules(graded).items():
        if (index := offending_index(graded.run, verdict)) is not None:
            blamed.setdefault(index, []).append(rule)
    return blamed


def depths(run: Run) -> Iterator[int]:
    """How many steps enclose each step."""
    found: dict[str | None, int] = {}
    for step in run.steps:
        found[step.id] = found.get(step.parent, -1) + 1
        yield found[step.id]


def finding(run: Run, verdict: Verdict) -> list[tuple[str, str]]:
    """Why, on which path and at which step, as (label, text)."""
    index = offending_index(run, verdict)
    lines = [("why", verdict.reason), ("path", path_text(run, index))]
    if index is not None:
        step = run.steps[index]
        state = f"{step.status}: {step.error}" if step.error else step.status
        lines.append(("step", f"{index + 1} of {len(run.steps)}: {step.name} ({state}), span {step.id}"))
        places = {other.id: place for place, other in enumerate(run.steps, 1)}
        if earlier := [
            f"step {places[one]}: {run.steps[places[one] - 1].name}"
            for one in verdict.spans
            if places.get(one, index + 1) <= index
        ]:
            lines.append(("see", f"the earlier {some(earlier)}"))
    return lines + [("data", line) for line in value_lines(verdict)]


def _flattened(value: object, path: str) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _flattened(item, f"{path}.{key}".lstrip("."))
    else:
        yield f"{path} = {json.dumps(value, ensure_ascii=False)}"


def value_lines(verdict: Verdict) -> list[str]:
    """The content that a verdict rests on. It must have been through the filter."""
    values = parse(verdict._values)
    return (
        [shortened(line, 500) for line in itertools.islice(_flattened(values, ""), 12)]
        if isinstance(values, dict)
        else []
    )


def gap_finding(run: Run) -> list[tuple[str, str]]:
    return [("why", run.gap or "a step is missing"), ("path", path_text(run))]


def findings_text(graded: Graded) -> str:
    """Everything that kept the run from passing."""
    run = graded.run
    parts = [(f"{rule}: {found.verdict}", finding(run, found)) for rule, found in open_rules(graded).items()]
    if run.completeness == "incomplete":
        parts.append(("the trace is incomplete", gap_finding(run)))
    return "\n".join(line for head, lines in parts for line in (head, *(f"  {k:<4}  {text}" for k, text in lines)))


def facts(run: Run) -> list[tuple[str, str]]:
    """What is known of the run as a whole."""
    known = {
        "variant": run.variant,
        "stage": run.stage,
        "session": run.session,
        "status": None if run.status == "ok" else run.status,
        "stopped": run.stop_reason,
        "answer": run.answer,
        "duration": None if run.duration_seconds is None else seconds_text(run.duration_seconds),
        "tokens": None if run.tokens is None else f"{run.tokens:,}",
        "cost": None if run.cost_usd is None else f"{run.cost_usd:.4g} USD" + " (estimated)" * run.cost_estimated,
        "completeness": run.completeness,
        "file": run.source,
    }
    return [(name, value) for name, value in known.items() if value]


def seconds_text(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
