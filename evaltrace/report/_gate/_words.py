"""The wording that the gate's terminal, Markdown and HTML reports share. Each renders the filtered JSON document."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from evaltrace._text import and_more, plural, some

Document = dict[str, Any]

MEANINGS = {
    "reject": "A hard rule or a safety constraint fails.",
    "human_review": "The evidence does not decide. A person has to look.",
    "block_release": "A threshold or budget is missed, or something regressed.",
    "accept_for_canary": "Every declared check passes. The candidate may go to shadow and canary.",
}
ASPECTS = {"output": "Output", "path": "Path", "resource": "Resources"}
HEADER = ("Baseline", "Candidate", "Difference (95% interval)", "Finding")


def words(name: str) -> str:
    return name.replace("_", " ")


def headline(document: Document) -> str:
    """What the decision means, and the checks that made it."""
    decision, checks = document["decision"], document["checks"]
    if decision == "accept_for_canary":
        return MEANINGS[decision]
    # They are sorted by rank, so one that asks for the same further down did not decide.
    deciding = takewhile(lambda check: check["decision"] == decision, checks)
    return f"{MEANINGS[decision]} Decided by: {some((check['name'] for check in deciding), 10)}."


def more_runs(check: Document, shown: int) -> list[str]:
    """The last line of a list of runs that was cut."""
    return and_more(check["run_count"], shown) if shown else []


def unmet(document: Document) -> list[Document]:
    """The checks that stand in the candidate's way."""
    return [check for check in document["checks"] if check["decision"] != "accept_for_canary"]


def failing_slices(document: Document) -> list[Document]:
    """The comparisons on a slice that an unmet check is about."""
    names = {check["name"] for check in unmet(document)}
    return [row for row in document["slices"] if f"{row['name']} on {row['slice']}" in names]


def basis(document: Document) -> str:
    before, after = (document[side]["runs"]["total"] for side in ("baseline", "candidate"))
    pairing = f"paired on {plural(document['paired_cases'], 'case')}" if document["paired_cases"] else "not paired"
    apart = " Critical cases are left out of the headline and shown as a slice." if document["critical_apart"] else ""
    return f"{plural(after, 'run')} of the candidate against {before:,} of the baseline, {pairing}.{apart}"


def text_of(estimate: Document | None) -> str:
    return str(estimate["text"]) if estimate else "unknown"


def cells(comparison: Document) -> list[str]:
    """The cells under HEADER."""
    sides = [text_of(comparison[key]) for key in ("baseline", "candidate", "difference")]
    return [*sides, words(comparison["finding"])]


def by_aspect(document: Document) -> Iterator[tuple[str, list[Document]]]:
    for aspect, title in ASPECTS.items():
        if rows := [row for row in document["comparisons"] if row["aspect"] == aspect]:
            yield title, rows


def moved(comparison: Document) -> bool:
    return bool(comparison["difference"] and comparison["difference"]["value"])


def notable_slices(document: Document) -> dict[str, list[Document]]:
    """By slice: what regressed or demonstrably changed, and the critical cases' scores in any event."""
    failing = failing_slices(document)
    found: dict[str, list[Document]] = {}
    for row in sorted(document["slices"], key=lambda row: "critical" not in row["slice"]):
        critical = "critical" in row["slice"] and row["aspect"] == "output"
        if critical or row["finding"] in ("better", "worse") or row in failing:
            found.setdefault(row["slice"], []).append(row)
    return found


def is_quiet(check: Document) -> bool:
    """A comparison that held. Its figures are in the tables."""
    return bool(check["kind"] == "regression" and check["verdict"] == "pass")


def run_label(run: Document) -> str:
    return f"case {run['case']}" if run["case"] is not None else str(run["id"])
