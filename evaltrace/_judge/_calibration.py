"""How well automatic verdicts agree with people's, and whether that is enough for the gate."""

from collections import Counter
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evaltrace._evidence import read_findings
from evaltrace._judge._results import read_judgments
from evaltrace._text import plural
from evaltrace.contract import OVERALL, CalibrationBar, Contract

State = Literal["not_required", "pending", "failed", "done"]


class Agreement(Struct, frozen=True, kw_only=True):
    """One criterion, over the runs that both a person and the machine decided."""

    question: str
    state: State
    summary: str
    labels: int
    agreement: float | None
    interval: tuple[float, float] | None  # Wilson, 95%.
    kappa: float | None
    both_pass: int
    both_fail: int
    false_passes: int  # The machine passed what people failed.
    false_fails: int
    undecided: int  # People labelled these, and the machine gave no verdict.


class Calibration(Struct, frozen=True):
    questions: tuple[Agreement, ...] = ()

    @property
    def state(self) -> State:
        found = {question.state for question in self.questions}
        worst_first: tuple[State, ...] = ("failed", "pending", "done")
        return next((state for state in worst_first if state in found), "not_required")

    @property
    def summary(self) -> str:
        shown = [f"{one.question}: {one.summary}" for one in self.questions if one.state == self.state]
        return "; ".join(shown) or "no judge is declared, and `human_review_policy` asks for no calibration"

    def to_json(self) -> dict[str, Any]:
        return {"state": self.state, "summary": self.summary, "questions": msgspec.to_builtins(self.questions)}


def calibration(contract: Contract) -> Calibration:
    """A judge always needs it. Without one, `human_review_policy.calibration` asks it of the rubric's verdict."""
    bar = contract.human_review_policy.calibration
    if not (contract.judge or bar):
        return Calibration()
    judgments, findings = read_judgments(contract), read_findings(contract)
    pairs: dict[str, list[tuple[str | None, str]]] = {name: [] for name in contract.criteria or [OVERALL]}
    for (run, question), finding in findings.items():
        if question in pairs:
            judgment = judgments.get((run, question))
            machine = finding.rubric if question == OVERALL else judgment.verdict if judgment else None
            pairs[question].append((machine, finding.verdict))
    return Calibration(tuple(agreement(name, found, bar or CalibrationBar()) for name, found in pairs.items()))


def agreement(question: str, pairs: list[tuple[str | None, str]], bar: CalibrationBar) -> Agreement:
    """`pairs` holds the machine's verdict and people's, for each labelled run."""
    cells = Counter(pairs)
    both_pass, both_fail = cells["pass", "pass"], cells["fail", "fail"]
    false_passes, false_fails = cells["pass", "fail"], cells["fail", "pass"]
    labels, agreed = both_pass + both_fail + false_passes + false_fails, both_pass + both_fail
    people_pass, machine_pass = both_pass + false_fails, both_pass + false_passes
    # In whole numbers, so that a kappa exactly at the bar is not lost to rounding.
    by_chance = people_pass * machine_pass + (labels - people_pass) * (labels - machine_pass)
    kappa = (agreed * labels - by_chance) / (labels**2 - by_chance) if by_chance < labels**2 else None

    state: State = "pending"
    if labels < bar.min_labels:
        summary = f"{labels} of the {plural(bar.min_labels, 'label')} needed"
        if len(pairs) > labels:
            summary += f" ({len(pairs) - labels} more have no automatic verdict to compare with)"
    elif kappa is None or people_pass in (0, labels):
        # A judge that always says the same would agree every time.
        summary = f"people {'passed' if people_pass else 'failed'} all {labels} runs; label some of the other kind"
    else:
        state = "done" if agreed / labels >= bar.min_agreement and kappa >= bar.min_kappa else "failed"
        summary = f"agrees with people on {agreed} of {labels} runs, kappa {kappa:.2f}"
        if state == "failed":
            summary += f"; {bar.min_agreement * 100:g}% and {bar.min_kappa:g} are needed"
    return Agreement(
        question=question,
        state=state,
        summary=summary,
        labels=labels,
        agreement=agreed / labels if labels else None,
        interval=_wilson(agreed, labels) if labels else None,
        kappa=kappa,
        both_pass=both_pass,
        both_fail=both_fail,
        false_passes=false_passes,
        false_fails=false_fails,
        undecided=len(pairs) - labels,
    )


def _wilson(agreed: int, labels: int) -> tuple[float, float]:
    from scipy.stats import binomtest

    low, high = binomtest(agreed, labels).proportion_ci(method="wilson")
    return round(float(low), 4), round(float(high), 4)
