"""What `evaltrace run` shows a person."""

import json
import shutil
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from evaltrace._harness._agent import TimedOut
from evaltrace._harness._outputs import answer_of
from evaltrace._harness._trials import PlayedTurn
from evaltrace._text import plural
from evaltrace.datasets import Case, CaseResult, Figure, Manifest, Trial, worst
from evaltrace.redaction import Filter
from evaltrace.report import offending_index, open_rules, path_text, table

MAX_ROWS = 60
MAX_EXPLAINED = 20
_STYLES = {"pass": "green", "fail": "bold red", "needs_review": "yellow", "not_run": "yellow"}


def verdict_text(verdict: str | None) -> Text:
    return Text("FAIL" if verdict == "fail" else verdict or "-", style=_STYLES.get(verdict or "", "dim"))


class FailureDetails:
    """What the agent said in each case's first bad trial. It is shown, filtered, and never stored."""

    def __init__(self, redaction: Filter, clean: Callable[[str], str]) -> None:
        self.clean, self._filter = clean, redaction
        self.lines: dict[str, list[tuple[str, str]]] = {}

    def add(self, case: Case, trial: Trial, turns: list[PlayedTurn]) -> None:
        if trial.verdict != "pass" and case.id not in self.lines and len(self.lines) < 1000:
            self.lines[case.id] = [line for played in turns for line in self._turn(case, played)]

    def _turn(self, case: Case, played: PlayedTurn) -> Iterator[tuple[str, str]]:
        if not played.graded:
            return
        run, turn = played.graded.run, played.turn

        def short(value: Any) -> str:
            value = self._filter.value(value, played.memory)  # Before it is cut: half a secret matches no detector.
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            return " ".join(text.split())[:200] + ("..." if len(text) > 200 else "")

        if (rules := open_rules(played.graded)) and run.steps:
            indexes = (offending_index(run, found) for found in rules.values())
            yield "path", path_text(run, next((index for index in indexes if index is not None), None))
        if played.error and not isinstance(played.error, TimedOut):
            frame = traceback.extract_tb(played.error.__traceback__)[-1]
            yield "error", f"{short(str(played.error))} ({Path(frame.filename).name}:{frame.lineno})".strip()
        # Reading a reserved case's answer is the first step to tuning for it.
        elif played.checked.misses and not played.error and case.split != "reserved":
            if played.checked.scores.get("exact_match") == 0:
                answer = answer_of(case, turn, played.plain, run)
                if isinstance(answer, dict) and isinstance(turn.expected, dict):
                    answer = {key: answer[key] for key in turn.expected if key in answer}
                yield "wanted", short(turn.expected)
                yield "got", short(answer)
            elif played.checked.scores.get("nothing_prohibited") == 0:
                yield "got", short(played.plain)


def _share(figure: Figure) -> str:
    return f"{figure.count} of {figure.of}" if figure.of else "no such case"


def _cases(manifest: Manifest, clean: Callable[[str], str]) -> Iterator[RenderableType]:
    shown = list(manifest.cases)
    if len(shown) > MAX_ROWS:
        shown = [case for case in shown if case.verdict != "pass"][:MAX_ROWS]
    groups = [name for name in manifest.cases[0].groups if any(case.groups[name] != "not_run" for case in shown)]
    repeated = len(manifest.cases[0].trials) > 1
    grid = table(["case", *map(clean, groups), "path", "output", *(["trials passed"] if repeated else [])])
    for case in shown:
        ran = any(trial.runs for trial in case.trials)
        paths = [trial.path for trial in case.trials if trial.path != "not_run" or not trial.runs]
        outputs = [trial.output for trial in case.trials if trial.output]
        cells = [case.groups[name] for name in groups]
        verdicts = [*cells, worst(paths) if paths else None, worst(outputs) if outputs or not ran else None]
        passed = Figure(sum(trial.verdict == "pass" for trial in case.trials), len(case.trials))
        grid.add_row(Text(clean(case.id)), *map(verdict_text, verdicts), *([_share(passed)] if repeated else []))
    if shown:
        yield grid
    if len(shown) < len(manifest.cases):
        yield f"{plural(len(manifest.cases) - len(shown), 'case')} not listed here: see the manifest."


def _explained(case: CaseResult, details: FailureDetails) -> Iterator[RenderableType]:
    yield Text.assemble("\n", (details.clean(case.id), "bold"), ": ", verdict_text(case.verdict))
    reasons = dict.fromkeys(reason for trial in case.trials for reason in trial.reasons)
    for label, text in [*(("why", reason) for reason in reasons), *details.lines.get(case.id, ())]:
        line = details.clean(f"  {label:<6} {text}")
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else len(line) + 9
        yield textwrap.fill(line, max(width, 40), subsequent_indent=" " * 9)


def _strata(manifest: Manifest, clean: Callable[[str], str]) -> Table:
    grid = table(["", *manifest.strata])
    grid.add_row("cases passed", *map(_share, manifest.strata.values()))
    for name in sorted({name for scores in manifest.scores.values() for name in scores}):
        means = (_mean(scores[name]) if name in scores else "-" for scores in manifest.scores.values())
        grid.add_row(Text(clean(name)), *means)
    return grid


def _figures(manifest: Manifest) -> Iterator[str]:
    if manifest.pairs:
        yield f"{'pairs':<15} {sum(pair.verdict == 'pass' for pair in manifest.pairs)} of {len(manifest.pairs)} held"
    for pair in manifest.pairs:
        if pair.verdict == "fail":
            yield f"  {pair.case} against {pair.pair}: {pair.reason}"
    for kind, figures in manifest.node_sets.items():
        yield f"{kind:<15} " + ", ".join(f"{name.replace('_', ' ')} {_share(f)}" for name, f in figures.items() if f.of)
    for split, exposure in manifest.exposure.items():
        yield f"{split:<15} {exposure}"
    if manifest.unknown_components:
        yield f"{'bundle':<15} unknown: {', '.join(manifest.unknown_components)}"


def _mean(value: float) -> str:
    return "0.99" if 0.99 < value < 1 else f"{value:.2f}"


def summary(manifest: Manifest, details: FailureDetails, out: str) -> Iterator[RenderableType]:
    clean = details.clean
    if not manifest.cases:
        yield "There are no cases, so nothing is decided."
        return
    yield from _cases(manifest, clean)
    open_cases = [case for case in manifest.cases if case.verdict != "pass"]
    to_explain = [case for case in open_cases if manifest.finished or case.verdict != "not_run"]
    for case in to_explain[:MAX_EXPLAINED]:
        yield from _explained(case, details)
    yield ""
    yield _strata(manifest, clean)
    yield ""
    yield from map(clean, _figures(manifest))
    yield ""
    if manifest.stray_runs:
        yield f"{plural(manifest.stray_runs, 'run')} called tools outside any case. `evaltrace grade` shows them."
    if not manifest.finished:
        yield "The run was interrupted. Add --resume to finish it."
    words = {"pass": "passed", "fail": "failed", "needs_review": "to review", "not_run": "not run"}
    counts = {word: sum(case.verdict == verdict for case in manifest.cases) for verdict, word in words.items()}
    tally = ", ".join(f"{number:,} {word}" for word, number in counts.items() if number)
    yield Text.assemble(
        verdict_text(manifest.verdict),
        clean(f": {plural(len(manifest.cases), 'case')}, {tally}. Traces and manifest are in {out}"),
    )
