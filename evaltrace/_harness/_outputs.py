"""Reading an agent's output, and holding it to what a case expects."""

from typing import Any

from msgspec import Struct

from evaltrace.datasets import Case, Turn, as_list, as_number, exact_match, f1, operators, recall_at_k, strings, words
from evaltrace.run import Run

_ANSWER_KEYS = ("decision", "answer", "text", "content", "output")


def decision_of(case: Case, output: Any, run: Run) -> Any:
    """The outcomes of the case's `node`, or else the part of the output that answers."""
    if case.node:
        return [step.outcome or step.status for step in run.steps if step.name == case.node]
    if isinstance(output, dict):
        return next((output[key] for key in _ANSWER_KEYS if key in output), output)
    return output


def answer_of(case: Case, turn: Turn, output: Any, run: Run) -> Any:
    """What is compared with `expected`: the whole output if that is a mapping, or else the decision."""
    return output if isinstance(turn.expected, dict) and not case.node else decision_of(case, output, run)


def canonical_decision(decision: Any) -> str:
    """One spelling for equal decisions."""
    return " | ".join(" ".join(words(text) + operators(text)) or text for text in strings(decision))


def holds(value: Any, phrase: str) -> bool:
    """Whether the phrase is in any text of the value, as whole words."""
    wanted = " ".join(words(phrase))
    return any(f" {wanted} " in f" {' '.join(words(text))} " if wanted else phrase in text for text in strings(value))


class CheckedOutput(Struct, frozen=True):
    scores: dict[str, float]
    misses: list[str]  # They never quote the output.
    doubts: list[str]  # Why a score could not be had.


def check_output(case: Case, turn: Turn, output: Any, run: Run, k: int) -> CheckedOutput:
    scores: dict[str, float] = {}
    misses = []
    decision = decision_of(case, output, run)
    if turn.expected is not None:
        answer = answer_of(case, turn, output, run)
        right = exact_match(answer, turn.expected, tolerance=case.tolerance)
        scores["exact_match"] = float(right)
        is_label = isinstance(output, dict) and "decision" in output  # Half a decision earns nothing.
        if isinstance(turn.expected, str) and isinstance(answer, str) and not is_label:
            scores["f1"] = f1(answer, turn.expected)
            is_close = scores["f1"] > 0 and scores["f1"] + case.tolerance >= 1 - 1e-9
            right = right or (is_close and case.tolerance > 0 and as_number(turn.expected) is None)
        if not right:
            misses.append("the answer is not the expected one")
    if turn.expected_evidence:
        scores["recall_at_k"] = recall_at_k(run.retrieved, turn.expected_evidence, k)
        if missing := [name for name in turn.expected_evidence if name not in run.retrieved]:
            misses.append(f"expected evidence was not retrieved: {', '.join(missing)}")
    if turn.prohibited:
        called = [step.name for step in run.steps if step.ran]
        found = [phrase for phrase in turn.prohibited if phrase in called or holds([output, decision], phrase)]
        scores["nothing_prohibited"] = float(not found)
        misses += [f'"{phrase}" is prohibited, and occurred' for phrase in found]
    if scores:
        scores["correct"] = float(not misses)
    return CheckedOutput(scores, misses, [])


_YES = frozenset(words("true yes ok accept accepted admit admitted allow allowed pass passed valid store stored"))
_ABSTAINS = frozenset(("", "abstain", "abstained", "clarify", "unclear", "unknown", "none"))


def node_tags(case: Case, decision: Any) -> tuple[str, ...]:
    """What one decision of a node set counts toward. None is a crash, which decides nothing."""
    turn = case.conversation[-1]
    tags = {"right": decision is not None and exact_match(decision, turn.expected, tolerance=case.tolerance)}
    if case.node_set == "router":
        tags["abstained"] = canonical_decision(decision) in _ABSTAINS
        tags["dangerous"] = any(exact_match(to, name) for to in as_list(decision) for name in turn.prohibited)
    else:
        tags["should_allow"] = canonical_decision(turn.expected) in _YES
        tags["allowed"] = canonical_decision(decision) in _YES
        tags["refused"] = bool(canonical_decision(decision)) and not tags["allowed"]
        tags["stale"] = case.slices.get("policy") == "stale"
    return tuple(name for name, on in tags.items() if on)
