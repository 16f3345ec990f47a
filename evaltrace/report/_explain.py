"""One run in full: its verdicts, its path and the bundle that made it."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from evaltrace._errors import InputError
from evaltrace._evidence import MessageView, in_order, messages_of
from evaltrace._text import shortened
from evaltrace.contract import BUNDLE_COMPONENTS, Contract
from evaltrace.redaction import Filter
from evaltrace.report._clean import cleaned
from evaltrace.report._console import STYLES, Printable, label, labelled_line, one_line, table
from evaltrace.report._grade._json import SCHEMA, rule_groups, run_document
from evaltrace.report._path import (
    NO_CONTENT,
    blamed_rules,
    depths,
    facts,
    finding,
    gap_finding,
    open_rules,
    path_text,
    seconds_text,
    step_text,
    title,
)
from evaltrace.report._prose import for_terminal, prose
from evaltrace.run import Graded, Run, RunRef

MAX_RUNS = 50
_MAX_CONTENT = 300
_SPEAKERS = {"user": "user", "assistant": "agent", "system": "instructions"}
_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def _finder(wanted: str) -> Callable[[Run], bool]:
    """Takes a run id, a trace id or 8 or more of its first digits, a traceparent, a span id, a case or a session."""
    wanted = wanted.strip()
    with contextlib.suppress(InputError):
        ref = RunRef.parse(wanted)  # Its variant may differ from the file's, if that was redacted.
        return lambda run: (run.trace_id, run.span_id) == (ref.trace_id, ref.span_id)
    digits = _TRACEPARENT.sub(r"\1", wanted.lower()).removeprefix("0x").replace("-", "")
    is_hex = re.fullmatch(r"[0-9a-f]{8,32}", digits)

    def matches(run: Run) -> bool:
        if wanted in (run.id, run.case, run.session):
            return True
        # Jaeger and Tempo show a trace id without its leading zeros.
        in_trace = run.trace_id.startswith(digits) or run.trace_id == digits.zfill(32)
        return bool(is_hex) and (in_trace or digits in (run.span_id, *(step.id for step in run.steps)))

    return matches


def find_runs(wanted: str, runs: Iterable[Graded], clean: Filter) -> tuple[list[Graded], list[str]]:
    """The first runs with this id, filtered, and the verdict of every one. Empty only if `runs` is."""
    matches, read = _finder(wanted), 0
    found: list[Graded] = []
    verdicts: list[str] = []
    for graded in runs:
        read += 1
        if matches(graded.run):
            verdicts.append(graded.verdict)
            found += [cleaned(graded, clean, content=True)] if len(found) < MAX_RUNS else []
    if read and not found:
        fix = "Check the id, and that these files cover its time. A passing run may have been sampled out."
        raise InputError(f'no run has the id "{wanted}", of the {read:,} that were read.', fix)
    return found, verdicts


def explain_document(found: Iterable[Graded], contract: Contract, clean: Filter) -> dict[str, Any]:
    groups = clean.document(rule_groups(contract))
    return {"schema": SCHEMA, "runs": [run_document(one, groups) for one in found]}


def _timeline(graded: Graded, safe: Printable) -> Iterator[RenderableType]:
    run, blamed = graded.run, blamed_rules(graded)
    origin, rows = run.start_ns or run.steps[0].start_ns, list[list[str | Text]]()
    for index, (step, depth) in enumerate(zip(run.steps, depths(run), strict=True)):
        state = ": ".join(filter(None, (step.status, step.error or step.outcome)))
        times = [seconds_text(max(0, ns) / 1e9) for ns in (step.start_ns - origin, step.end_ns - step.start_ns)]
        mark = Text(safe(f"<< {', '.join(blamed[index])}") if index in blamed else "", f"bold {STYLES['fail']}")
        rows.append([str(index + 1), "  " * depth + safe(step.name), safe(state), *times * run.timed, mark])
    header = ["#", "Step", "status", *["at", "took"] * run.timed, ""]
    yield from (table(header, rows, left=(1, 2, len(header) - 1), ruled=True), "")


def _content(graded: Graded, safe: Printable) -> Iterator[RenderableType]:
    run = graded.run
    parts = {"input": run.input}
    for index in blamed_rules(graded):
        step = run.steps[index]
        parts |= {f"step {index + 1} arguments": step.arguments, f"step {index + 1} result": step.result}
    parts["output"] = run.output
    if shown := {name: text for name, text in parts.items() if text}:
        yield Text("Content, redacted", "bold")
        yield from (f"  {name}: {safe(shortened(text, _MAX_CONTENT))}" for name, text in shown.items())
        yield ""


def _said(message: MessageView, printable: Printable) -> Iterator[RenderableType]:
    text = "\n".join(map(printable, (message.text or "(not recorded)").splitlines()))
    if message.role == "system":
        text = shortened(" ".join(text.split()), _MAX_CONTENT)
    yield Text(f"  {_SPEAKERS[message.role]}", "bold")
    # Indented, so that no line of it can pass for one of ours.
    yield Padding(for_terminal(prose(text)) if message.role == "assistant" else Text(text), (0, 0, 0, 6), expand=False)


def _conversation(graded: Graded, printable: Printable) -> Iterator[RenderableType]:
    run, safe = graded.run, one_line(printable)
    blamed = blamed_rules(graded)
    said = {message.text for message in run.messages}
    yield Text("Conversation, redacted", "bold")
    if run.input and run.input not in said:
        yield f"  input: {safe(shortened(run.input, _MAX_CONTENT))}"
    for entry in in_order(messages_of(run), range(len(run.steps))):
        if isinstance(entry, MessageView):
            yield from _said(entry, printable)
            continue
        step, rules = run.steps[entry], ", ".join(blamed.get(entry, ()))
        mark = (safe(f"  << {rules}") if rules else "", f"bold {STYLES['fail']}")
        yield Text.assemble((f"  step {entry + 1}: {safe(step_text(step))}", "bold cyan"), mark)
        for name, text in (("arguments", step.arguments), ("result", step.result)):
            if text:
                line = Text(f"{name}: {safe(shortened(text, _MAX_CONTENT))}", "" if rules else "dim")
                yield Padding(line, (0, 0, 0, 6), expand=False)
    if run.output and run.output not in said:
        yield f"  output: {safe(shortened(run.output, _MAX_CONTENT))}"
    yield ""


def _bundle(run: Run, contract: Contract, safe: Printable) -> Iterator[RenderableType]:
    yield Text("Bundle", "bold")
    declared = contract.bundle_components()
    for name, value in run.bundle.items():
        differs = f"  (the contract now says {declared[name]})" if declared.get(name, value) != value else ""
        yield safe(f"  {name}: {value}{differs}")
    for name in (name for name in declared if name not in run.bundle):
        yield safe(f"  {name}: not recorded  (the contract says {declared[name]})")
    if unknown := [name for name in BUNDLE_COMPONENTS if name not in run.bundle and name not in declared]:
        yield Text(f"  unknown: {', '.join(unknown)}", "dim")


def explanation(graded: Graded, contract: Contract, printable: Printable) -> Iterator[RenderableType]:
    """`graded` has been through `cleaned`."""
    safe, run, broken = one_line(printable), graded.run, open_rules(graded)
    yield Text.assemble(label(graded.verdict), safe(f" {title(run) or run.name}"))
    scores = [(f"score {name}", f"{value:g}") for name, value in run.scores.items()]
    about = [("run", run.id), ("trace", run.trace_id), *facts(run), *run.slices.items(), *scores]
    width = max(len(name) for name, _ in about)
    yield from (Text.assemble((f"  {safe(name):<{width}}  ", "dim"), safe(value)) for name, value in about)
    yield ""
    for rule_id, verdict in broken.items():
        rule, lines = contract.rubric.get(rule_id), finding(run, verdict)
        place = f"{contract.file}:{contract.line('rubric', rule_id)}"
        kind = f"  {rule.kind}{', hard' * rule.hard}, {place}" if rule else ""
        yield Text.assemble(label(verdict.verdict), " ", (safe(rule_id), "bold"), (safe(kind), "dim"))
        described = [("rule", rule.description)] if rule and rule.description else []
        yield from (labelled_line(name, safe(text), verdict.verdict) for name, text in [*described, *lines])
        yield ""
    if run.completeness == "incomplete":
        yield Text.assemble(label("needs_review"), " the trace is incomplete")
        yield from (labelled_line(name, safe(text), "needs_review") for name, text in gap_finding(run))
        yield ""
    elif not broken:
        yield from (labelled_line("path", safe(path_text(run)), "pass"), "")
    if run.steps:
        yield from _timeline(graded, safe)
    if others := [(rule, found) for rule, found in graded.rules.items() if rule not in broken]:
        rows = ([safe(rule), found.verdict.replace("_", " "), safe(found.reason)] for rule, found in others)
        yield from (table(["Other rule" if broken else "Rule", "verdict", "why"], rows, left=(0, 1, 2), ruled=True), "")
    if contract.redaction.content == "none":
        yield from (Text(NO_CONTENT, "dim"), "")
    elif any(message.text for message in run.messages):
        yield from _conversation(graded, printable)
    else:
        yield from _content(graded, safe)
    yield from _bundle(run, contract, safe)
