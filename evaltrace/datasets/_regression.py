"""From a failed production run to a regression case."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from evaltrace import _yaml
from evaltrace._errors import InputError
from evaltrace._files import append_lines
from evaltrace.datasets._audit import detectors_in, expired
from evaltrace.datasets._case import Case
from evaltrace.datasets._ledger import Ledger, entry_for, today
from evaltrace.datasets._read import read_cases
from evaltrace.redaction import Filter, Memory
from evaltrace.run import Graded, Run


def _data(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _turn(run: Run) -> dict[str, Any]:
    """The run's input, with what its tools answered as stubs and how they failed as faults."""
    if run.input is None:
        fix = "Record it with `content: redacted` in the contract, or write the case by hand."
        raise InputError("this run's input was not recorded.", fix)
    message, context = _data(run.input), {}
    # A decorated agent records its arguments by name.
    if isinstance(message, dict) and len(own := message.keys() - {"context", "history", "session"}) == 1:
        context = dict(given) if isinstance(given := message.get("context"), dict) else {}
        message = message[own.pop()]
    stubs, faults = {}, {}
    for name in dict.fromkeys(step.name for step in run.steps if step.kind == "tool"):
        calls = [step for step in run.steps if step.name == name and step.ran]
        failed = next((index for index, step in enumerate(calls) if step.status == "ok"), len(calls))
        if failed:
            error = (calls[0].error or "").rpartition(".")[2]
            faults[name] = {"error": error if error.isidentifier() else "RuntimeError"}
            faults[name] |= {"times": failed} if failed < len(calls) else {}  # type: ignore[dict-item]
        if results := [_data(step.result) for step in calls if step.status == "ok" and step.result is not None]:
            stubs[name] = {"sequence": results}
    context |= {key: found for key, found in (("stubs", stubs), ("faults", faults)) if found}
    return {"input": message} | ({"context": context} if context else {})


def find_conversation(runs: Iterable[Graded], wanted: str) -> list[Graded]:
    """The run with this run or trace id, after the earlier turns of its conversation."""
    sessions: dict[str, list[Graded]] = {}
    found = []
    for graded in runs:
        if graded.run.session:
            sessions.setdefault(graded.run.session, []).append(graded)
        if wanted.strip() in (graded.run.id, graded.run.trace_id):
            found.append(graded)
    if len(found) != 1:
        cause = f"{len(found)} runs have this id." if found else "no run in these files has this id."
        raise InputError(cause, "Take the run's id from `evaltrace grade --json`.")
    run = found[0].run
    earlier = [graded for graded in sessions.get(run.session or "", ()) if graded.run.start_ns < run.start_ns]
    return [*sorted(earlier, key=lambda graded: graded.run.start_ns), found[0]]


def regression_case(conversation: list[Graded], fields: Mapping[str, Any], redaction: Filter, memory: Memory) -> Case:
    """Raises InputError unless the run failed, may be kept, and scans clean."""
    last = conversation[-1]
    failed = [rule for rule, found in last.rules.items() if found.verdict == "fail"]
    if not (failed or last.run.status == "error" or fields.get("expected")):
        raise InputError("this run failed no rule.", "If its answer was wrong, give the right one with --expected.")
    turns = [_turn(graded.run) for graded in conversation]
    data = {
        "id": f"field_{last.run.span_id[:8] or today().isoformat()}",
        **(turns[0] if len(turns) == 1 else {"turns": turns}),
        "stratum": "regression",
        "method": "field_replay",
        "slices": {key: value for key, value in last.run.slices.items() if key not in ("stratum", "method", "split")},
        "reason": f"It failed {', '.join(failed)} in production." if failed else "It went wrong in production.",
        "updated": today().isoformat(),
        "origin": "production",
        "personal_data": "scanned, none found",
        "redaction_check": f"clean on {today().isoformat()} under policy {redaction.policy.hash}",
    } | {key: value.strip() for key, value in fields.items() if value is not None}
    try:
        case = _yaml.Document("", data, {}).validate(Case)
    except InputError as error:
        raise InputError(error.cause, "Give --consent, --purpose, and --retention as YYYY-MM-DD.") from None
    if expired(case):
        raise InputError("the retention date has passed.", "Give the last day on which the case may be kept.")
    if detectors := detectors_in(case.plain(), redaction, memory):
        fix = "Nothing was written. Clean the traces with `evaltrace redact`, and take the run from the clean copy."
        raise InputError(f"the case would hold personal data ({', '.join(detectors)}).", fix)
    return case


def add_case(case: Case, file: Path, ledger: Ledger) -> None:
    if file.suffix.lower() not in (".jsonl", ".ndjson"):
        raise InputError("cases are added to JSON lines files only.", "Name a .jsonl file; it may be new.", file)
    if file.exists() and any(other.id == case.id for other in read_cases(file)):
        raise InputError(f'it already holds a case "{case.id}".', "Choose another with --id.", file)
    append_lines(file, [json.dumps(case.plain(), ensure_ascii=False).encode(errors="replace")])
    ledger.append([entry_for(case, "development"), entry_for(case, "failed", case.reason)])
