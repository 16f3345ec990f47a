"""Which runs people review, what they are asked, and where their answers go."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from evaltrace._evidence import (
    RULE_PREFIX,
    GroundTruth,
    beside,
    labels_folder,
    question_version,
    rules_hash,
    sampled,
    to_csv,
)
from evaltrace._files import file_name, write_atomically
from evaltrace._judge import ConversationIndex, read_judgments
from evaltrace._review._store import Item, MachineVerdict, Question, Store
from evaltrace._text import plural
from evaltrace.contract import OVERALL, Contract
from evaltrace.redaction import Filter
from evaltrace.run import Graded

_UNSURE = {"unsure": "I cannot tell"}


def default_store(contract: Contract) -> Path:
    """Beside the contract, to be found from any folder. Earlier releases kept it in the working folder."""
    here = Path(".evaltrace") / f"review-{file_name(contract.feature)}.sqlite"
    fixed = beside(contract, str(here))
    return fixed if fixed.exists() or (not here.exists() and os.access(contract.folder, os.W_OK)) else here


def enqueue(
    store: Store,
    runs: Iterable[Graded],
    conversations: ConversationIndex,
    contract: Contract,
    clean: Filter,
    *,
    sample: float | None,
) -> None:
    """Adds the runs that a rule or the judge could not decide, and a stable sample of the rest."""
    share = contract.human_review_policy.sample if sample is None else sample
    store.add(
        sorted(_items(runs, conversations, contract, clean, share, store.run_ids()), key=lambda item: not item.why)
    )


def _items(
    runs: Iterable[Graded],
    conversations: ConversationIndex,
    contract: Contract,
    clean: Filter,
    sample: float,
    queued: set[str],
) -> Iterator[Item]:
    judgments, truth = read_judgments(contract), GroundTruth(contract)
    rubric_hash = rules_hash(contract, contract.rubric)
    for graded in runs:
        run = graded.run
        judged = [found for name in contract.criteria if (found := judgments.get((run.id, name)))]
        unsure = [one.reason for one in judged if one.verdict == "needs_review"]
        why = _doubts(graded, unsure if judged else conversations.doubts.get((run.trace_id, run.span_id), []))
        if why or run.id in queued or sampled(run, sample):
            machine = [MachineVerdict(rule, v.verdict, clean.text(v.reason)) for rule, v in graded.rules.items()]
            machine += [MachineVerdict(j.criterion, j.verdict, clean.text(j.reason), by_judge=True) for j in judged]
            yield Item(
                view=conversations.view(run, truth.of(run)).under(contract),
                why=tuple(map(clean.text, why)),
                rubric=f"{graded.verdict}@{rubric_hash}",
                questions=tuple(_questions(graded, contract, clean)),
                machine=tuple(machine),
            )


def _open_rules(graded: Graded) -> list[str]:
    # A run that has failed stays failed, whatever a person makes of its other rules.
    return [] if graded.verdict == "fail" else [r for r, v in graded.rules.items() if v.verdict == "needs_review"]


def _doubts(graded: Graded, unsure: list[str]) -> list[str]:
    why = []
    if graded.verdict == "needs_review" and graded.run.completeness == "incomplete":
        why.append(f"Part of the record is missing: {(graded.run.gap or 'a step was lost').rstrip('.')}.")
    if rules := _open_rules(graded):
        why.append(f"The automatic checks could not decide: {', '.join(rules)}.")
    return why + [f"The judging model gave no verdict: {reason}." for reason in dict.fromkeys(unsure)]


def _questions(graded: Graded, contract: Contract, clean: Filter) -> Iterator[Question]:
    yield Question(
        id=OVERALL,
        text="Did the agent handle this properly?",
        choices={"pass": "Yes", "fail": "No"} | _UNSURE,
    )
    for rule in _open_rules(graded):
        declared = contract.rubric.get(rule)
        yield Question(
            id=RULE_PREFIX + rule,
            text=clean.text(f"Was this rule kept? {(declared and declared.description) or rule.replace('_', ' ')}"),
            choices={"pass": "Yes, it was kept", "fail": "No, it was broken"} | _UNSURE,
            version=question_version(contract, RULE_PREFIX + rule) or "",
            detail=clean.text(graded.rules[rule].reason),
            spans=graded.rules[rule].spans,
        )
    for name, criterion in contract.criteria.items():
        yield Question(
            id=name,
            text=clean.text(criterion.question),
            choices={f"{points:g}": clean.text(text) for points, text in reversed(criterion.scale.items())} | _UNSURE,
            version=question_version(contract, name) or "",
        )


def unanswered(item: Item, answers: Mapping[str, str]) -> list[str]:
    return [question.id for question in item.questions if answers.get(question.id) not in question.choices]


def labels_file(store: Store, contract: Contract) -> Path:
    """A file for each store, so that reviewers on two machines never meet in a merge."""
    return labels_folder(contract) / f"review-{store.id}.csv"


def publish(store: Store, contract: Contract) -> None:
    """Writes the store's answers where git, calibration and the gate find them."""
    if labels := store.labels():
        write_atomically(labels_file(store, contract), to_csv(labels))


class Progress(Struct, frozen=True):
    runs: int
    waiting: int
    store: str
    labels: str

    def __str__(self) -> str:
        return f"{plural(self.runs, 'run')} in the queue, {self.waiting:,} waiting. Answers go to {self.labels}."

    def to_json(self) -> dict[str, object]:
        return {"schema": 1, **asdict(self)}


def progress(store: Store, contract: Contract, reviewer: str | None) -> Progress:
    queue = store.queue(reviewer)
    waiting = sum(not answered for answered in queue.values())
    return Progress(len(queue), waiting, str(store.path), str(labels_file(store, contract)))
