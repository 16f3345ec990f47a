"""A graded run with every string filtered. Reports are built from these, so nothing is cut or escaped before it."""

import math
import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from evaltrace.redaction import Filter, Memory
from evaltrace.run import Graded, Message, Run, Step, Verdict

_Text = Callable[[str], str]
_ONLY_IDS = re.compile(r"(?:[0-9a-f]{16}| )*")
_LABELS = ("name", "stop_reason", "gap", "session", "case", "variant", "stage", "source")


def _content(run: Run) -> list[str]:
    texts = [run.input, run.output, *(text for step in run.steps for text in (step.arguments, step.result))]
    return [text for text in (*texts, *(message.text for message in run.messages)) if text]


def _finite(number: float | None) -> float | None:
    """JSON has no NaN and no infinity."""
    return number if number is None or math.isfinite(number) else None


def _rebuilt(graded: Graded, text: _Text, identifier: _Text, content: bool) -> Graded:
    """Only the fields named here are carried over."""

    def step(raw: Step) -> Step:
        return Step(
            id=identifier(raw.id),
            name=text(raw.name),
            start_ns=raw.start_ns,
            end_ns=raw.end_ns,
            status=raw.status,
            kind=raw.kind,
            agent=raw.agent and text(raw.agent),
            parent=raw.parent and identifier(raw.parent),
            outcome=raw.outcome and text(raw.outcome),
            error=raw.error and text(raw.error),
            arguments=text(raw.arguments) if content and raw.arguments else None,
            result=text(raw.result) if content and raw.result else None,
        )

    def message(raw: Message) -> Message:
        return Message(role=raw.role, text=text(raw.text) if raw.text else None, time_ns=raw.time_ns)

    def labels(raw: Mapping[str, str]) -> dict[str, str]:
        return {text(key): text(str(value)) for key, value in raw.items()}

    raw = graded.run
    run = Run(
        id=raw.id,
        trace_id=identifier(raw.trace_id),
        span_id=identifier(raw.span_id),
        steps=tuple([step(one) for one in raw.steps]),
        messages=tuple(map(message, raw.messages)) if content else (),
        status=raw.status,
        completeness=raw.completeness,
        start_ns=raw.start_ns,
        timed=raw.timed,
        duration_seconds=_finite(raw.duration_seconds),
        input_tokens=raw.input_tokens,
        output_tokens=raw.output_tokens,
        cost_usd=_finite(raw.cost_usd),
        cost_estimated=raw.cost_estimated,
        input=text(raw.input) if content and raw.input else None,
        output=text(raw.output) if content and raw.output else None,
        answer=raw.answer,
        turn=raw.turn,
        trial=raw.trial,
        slices=labels(raw.slices),
        bundle=labels(raw.bundle),
        scores={text(name): value for name, value in raw.scores.items() if math.isfinite(value)},
        **{name: text(value) for name in _LABELS if (value := getattr(raw, name))},  # type: ignore[arg-type]
    )
    rules = {
        text(rule): Verdict(
            found.verdict,
            text(found.reason),
            tuple(map(identifier, found.spans)),
            text(found._values) if content and found._values else "",
        )
        for rule, found in graded.rules.items()
    }
    return Graded(run=run, rules=rules)


def _with_recall(graded: Graded, clean: Filter) -> _Text:
    """Filters the run's strings in one call, so that a designated field's value goes wherever it recurs."""
    strings: dict[str, str] = {}
    _rebuilt(graded, lambda text: strings.setdefault(text, text), str, content=True)
    clean.records(graded.run._trace, memory := Memory())
    filtered = clean.value([*strings, dict(graded.run.slices), dict(graded.run.bundle)], memory)
    if not isinstance(filtered, list):  # The filter failed closed, and gave its marker.
        return lambda text: str(filtered)
    return dict(zip(strings, filtered, strict=False)).__getitem__


def cleaned(graded: Graded, clean: Filter, *, content: bool = False) -> Graded:
    """Messages, arguments, results, input and output stay only if `content` asks and the policy allows it."""
    run, content = graded.run, content and clean.policy.content == "redacted"
    designated = Memory()
    if not content and (clean.policy.fields or run.slices or run.bundle):
        clean.learn([dict(run.slices), dict(run.bundle), *(_content(run) if clean.policy.fields else ())], designated)

    def identifier(raw: str) -> str:
        return str(clean.document({"id": raw})["id"])

    # Asking the filter about each id would take longer than grading does.
    spans = (span for found in graded.rules.values() for span in found.spans)
    ids = " ".join([run.trace_id, run.span_id, *(step.id for step in run.steps), *spans])
    plain = _ONLY_IDS.fullmatch(ids) and not clean.holds_literal(ids.encode())
    text = _with_recall(graded, clean) if content or designated else clean.text
    result = _rebuilt(graded, text, str if plain else identifier, content)
    return result if (run_id := identifier(run.id)) == run.id else replace(result, run=replace(result.run, id=run_id))
