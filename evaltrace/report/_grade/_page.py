"""`grade --html`. The figures count every run, and the list holds as many as a browser can handle."""

import functools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from evaltrace._evidence import messages_of
from evaltrace._text import shortened
from evaltrace.contract import END, START
from evaltrace.grading import conversation_of
from evaltrace.redaction import Filter
from evaltrace.report._clean import cleaned
from evaltrace.report._grade._drawing import draw
from evaltrace.report._grade._findings import concerns
from evaltrace.report._grade._priorities import Priorities, approach, slices_of
from evaltrace.report._grade._summary import SCORE_HEADER, Summary
from evaltrace.report._html import stream
from evaltrace.report._path import blamed_rules, depths, facts, title, value_lines
from evaltrace.report._prose import prose
from evaltrace.run import Graded, Run

MAX_RUNS = 2000  # Of each verdict.
MAX_BYTES = 10 << 20  # Likewise.
ALWAYS_PER_RULE = 20  # Listed even past those limits, so that a late and rare failure can still be opened.
MAX_STEPS = 300  # Of one run. The steps around an offending one are kept as well.
MAX_CONTENT = 2000  # Characters of one argument list, result, input or output.
MAX_MESSAGE = 20_000


def _content(text: str | None) -> str | None:
    return text and shortened(text, MAX_CONTENT)


def _steps(run: Run, offending: set[int]) -> Iterator[dict[str, Any]]:
    origin = min(
        [step.start_ns for step in run.steps[:1]] + [run.start_ns] * bool(run.timed and run.start_ns), default=0
    )
    # Without real times, each distinct time is one unit further on.
    order = {time: n for n, time in enumerate(sorted({step.start_ns for step in run.steps}))}
    near = {index + offset for index in offending for offset in range(-3, 4)}
    for index, (step, depth) in enumerate(zip(run.steps, depths(run), strict=True)):
        if index < MAX_STEPS or index in near:
            yield {
                "number": index + 1,
                "id": step.id,
                "name": shortened(step.name, 200),
                "status": step.status,
                "outcome": _content(step.outcome),
                "error": _content(step.error),
                "depth": depth,
                "start": (step.start_ns - origin) / 1e9 if run.timed else order[step.start_ns],
                "end": (step.end_ns - origin) / 1e9 if run.timed else order[step.start_ns] + 1,
                "arguments": _content(step.arguments),
                "result": _content(step.result),
            }


def _messages(run: Run, instructions: dict[str, int]) -> Iterator[dict[str, Any]]:
    """`instructions` numbers the system prompts. They are long and seldom differ, so a page holds each once."""
    for message in messages_of(run):
        text, data = shortened(message.text or "", MAX_MESSAGE), {"role": message.role, "after": message.steps_before}
        if message.role != "system":
            yield data | {"prose": prose(text) if text and message.role == "assistant" else [text]}
        else:
            first = {} if text in instructions else {"prose": [text]}
            yield data | first | {"prompt": instructions.setdefault(text, len(instructions))}


def _edges(graded: Graded, safe: Run) -> list[list[str | None]]:
    shown: dict[str | None, str | None] = {START: START, END: END}
    for raw, step in zip(graded.run.steps, safe.steps, strict=True):
        shown |= {raw.name: step.name, raw.outcome: step.outcome}
    edges = dict.fromkeys(graded.edges)
    return [[shown.get(edge.source), shown.get(edge.target), edge.status, shown.get(edge.outcome)] for edge in edges]


def _run_data(safe: Graded) -> dict[str, Any]:
    run = safe.run
    said = {message.text for message in run.messages}
    blamed = blamed_rules(safe)
    numbers = {rule: index + 1 for index, rules in blamed.items() for rule in rules}
    return {
        "id": run.id,
        "trace_id": run.trace_id,
        "title": title(run),
        "name": run.name,
        "conversation": run.session and json.dumps(conversation_of(run)),
        "started": run.start_ns // 1000,  # JavaScript's integers do not hold nanoseconds.
        "verdict": safe.verdict,
        "gap": run.gap,
        "timed": run.timed,
        "seconds": run.duration_seconds if run.timed else None,
        "facts": facts(run),
        "slices": list(run.slices.items()),
        "groups": slices_of(run),
        "scores": [(f"score {name}", f"{value:g}") for name, value in run.scores.items()],
        "bundle": list(run.bundle.items()),
        "input": None if run.input in said else _content(run.input),
        "output": None if run.output in said else _content(run.output),
        "step_count": len(run.steps),
        "steps": list(_steps(run, set(blamed))),
        "rules": [
            {
                "id": rule,
                "verdict": found.verdict,
                "reason": _content(found.reason),
                "step": numbers.get(rule),
                "path": approach(run, found) if found.verdict == "fail" else None,
                "values": value_lines(found),
            }
            for rule, found in safe.rules.items()
        ],
    }


class Page:
    def __init__(self, clean: Filter) -> None:
        self._clean = clean
        self._runs: list[str] = []
        self._listed: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._concerns: Counter[tuple[str, str]] = Counter()
        self._priorities = Priorities()
        self._instructions: dict[str, int] = {}

    def add(self, graded: Graded) -> None:
        verdict, found = graded.verdict, concerns(graded)
        self._concerns.update(found)
        safe = functools.cache(lambda: cleaned(graded, self._clean, content=True))
        self._priorities.add(graded, safe)
        has_room = self._listed[verdict] < MAX_RUNS and self._bytes[verdict] < MAX_BYTES
        if has_room or any(self._concerns[pair] <= ALWAYS_PER_RULE for pair in found):
            data = _run_data(safe())
            data |= {"messages": list(_messages(safe().run, self._instructions)), "edges": _edges(graded, safe().run)}
            self._runs.append(htmlsafe_json_dumps(data, separators=(",", ":")))
            self._listed[verdict] += 1
            self._bytes[verdict] += len(self._runs[-1])

    def chunks(self, summary: Summary) -> Iterator[bytes]:
        parts = stream(
            "grade.html",
            summary=summary,
            priorities=self._priorities.ranked(summary.rules, self._clean.text),
            drawing=draw(summary.graph),
            runs=self._runs,
            score_header=SCORE_HEADER,
            has_content=self._clean.policy.content == "redacted",
        )
        return (part.encode(errors="replace") for part in parts)
