"""Inspect's logs. Each sample, in each epoch, is a run."""

from collections.abc import Iterator
from typing import Any

from evaltrace._content import dig, number, optional_text
from evaltrace._errors import InputError
from evaltrace.ingest._formats._format import Copies, Format, OtherJson, Piece, listed, mapping, objects
from evaltrace.ingest._formats._transcripts._run import whole
from evaltrace.ingest._formats._transcripts._transcript import Transcript, answering, asking

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ATTACHED = "attachment://"


def _resolved(value: Any, attachments: dict[str, Any]) -> Any:
    """Long texts are kept once, and referred to."""
    if isinstance(value, str):
        return attachments.get(value.removeprefix(_ATTACHED), value) if value.startswith(_ATTACHED) else value
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    return [_resolved(item, attachments) for item in value] if isinstance(value, list) else value


def _events(events: Any) -> Iterator[dict[str, Any]]:
    """Those of the agent: a scorer's model and tools come after it."""
    for event in objects(events, "events"):
        if event.get("event") in ("span_begin", "step") and event.get("type") in ("scorer", "scorers"):
            return
        yield event
        yield from _events(event.get("events"))


def _calls(message: Any) -> list[dict[str, Any]]:
    return [call for call in listed(dig(message, "tool_calls")) if isinstance(call, dict)]


def _with_events(messages: list[dict[str, Any]], events: list[dict[str, Any]]) -> list[Any]:
    """A subagent's calls, and those that were trimmed from the history, show only in the events."""
    places = {optional_text(call.get("id")): n for n, message in enumerate(messages) for call in _calls(message)}
    history = (message for event in events for message in listed(event.get("input")) if dig(message, "role") == "tool")
    answers = {optional_text(message.get("tool_call_id")): message for message in history}
    for event in events:
        if event.get("event") == "tool" and not event.get("pending"):
            failed = True if event.get("error") else None
            answers[optional_text(event.get("id"))] = answering(event.get("id"), event.get("result"), failed)
    before: dict[int, list[Any]] = {}
    hidden: list[Any] = []
    seen: set[str | None] = set()
    for event in events:
        asked = [event] if event.get("event") == "tool" else _calls(dig(event, "output", "choices", 0, "message"))
        new = {key: call for call in asked if (key := optional_text(call.get("id"))) not in seen}
        seen.update(new)
        if known := [places[key] for key in new if key in places]:
            before.setdefault(known[0], []).extend(hidden)
            hidden = []
        if new := {key: call for key, call in new.items() if key not in places}:
            hidden.append(asking([(key, call.get("function"), call.get("arguments")) for key, call in new.items()]))
            hidden += [answers[key] for key in new if key in answers]
    return [one for place, message in enumerate(messages) for one in (*before.get(place, ()), message)] + hidden


def _scores(sample: dict[str, Any]) -> Iterator[tuple[str, float]]:
    for name, score in mapping(sample.get("scores")).items():
        value = dig(score, "value")
        for key, one in value.items() if isinstance(value, dict) else [(name, value)]:
            if (found := _GRADES.get(one, number(one)) if isinstance(one, str) else number(one)) is not None:
                yield key, float(found)


def _transcript(sample: dict[str, Any], model: Any) -> Transcript:
    events = list(_events(sample.get("events")))
    messages = _with_events(objects(sample.get("messages"), "messages"), events)
    found = Transcript(sample, _resolved(messages, mapping(sample.get("attachments"))))
    found.answer_tools, found.failed = ("submit", "final_answer"), bool(sample.get("error"))
    found.fields = {
        "case": sample.get("id"), "trial": sample.get("epoch"), "duration": sample.get("total_time"),
        "model": model or dig(sample, "output", "model"), "scores": dict(_scores(sample)),
        "termination_reason": dig(sample, "limit", "type"),
    }  # fmt: skip
    for event in events:
        if event.get("event") == "model":
            found.spend(dig(event, "output", "usage"), event.get("model"))
    for name, usage in () if found.spent else mapping(sample.get("model_usage")).items():
        found.spend(usage, name, summed=True)
    return found


def _is_log(document: dict[str, Any]) -> bool:
    return isinstance(spec := document.get("eval"), dict) and "task" in spec


def _read(document: dict[str, Any], copies: Copies) -> Iterator[Piece]:
    if not (samples := objects(document.get("samples"), "samples") if _is_log(document) else [document]):
        raise OtherJson("this Inspect log holds no samples.", "Run the task without --no-log-samples.")
    for place, sample in enumerate(samples, 1):
        try:
            yield whole(_transcript(sample, dig(document, "eval", "model")), copies)
        except InputError as error:
            at = ", ".join(filter(None, [f"sample {place}" * _is_log(document), str(error.place or "")]))
            raise InputError(error.cause, error.fix, place=at or None) from None


FORMAT = Format(
    name="Inspect logs",
    matches=lambda document: _is_log(document) or {"epoch", "target", "messages"} <= document.keys(),
    read=_read,
)
