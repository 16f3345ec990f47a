"""A span for each call that a model asked for and that nothing traced."""

import bisect
import hashlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._content import parse
from evaltrace._records import STATUS_ERROR, Attributes, Scope, Span
from evaltrace.ingest._calls._loop import Loop, Request

SCOPE = Scope(names.INFERRED_SCOPE)
_SLACK_NS = 2_000_000  # JavaScript's clock counts milliseconds.
_MAX_TRIED = 64


def derived_id(*parts: object, digits: int = 16) -> str:
    """The same wherever the spans are read, so that what two hops infer is one span."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:digits]


def has_arguments(span: Span, arguments: str | None) -> bool:
    """A decorator adds the defaults to what the model gave."""
    given, traced = parse(arguments or ""), parse(_dialects.arguments(span).text or "")
    return isinstance(given, dict) and isinstance(traced, dict) and all(traced.get(k) == v for k, v in given.items())


def _during(request: Request, span: Span) -> bool:
    began = request.carried or span.start_ns >= request.by.start_ns - _SLACK_NS
    return began and (request.answer is None or span.start_ns <= request.answered_ns + _SLACK_NS)


class _Traced:
    """The spans that may stand for a request. Each is taken once."""

    def __init__(self, spans: Iterable[Span], asked_ids: Container[str | None]) -> None:
        self._by_id: defaultdict[str | None, list[Span]] = defaultdict(list)
        self._by_name: defaultdict[str, list[Span]] = defaultdict(list)
        self._relayed: set[str] = set()
        for span in sorted(spans, key=lambda span: (span.start_ns, -span.end_ns)):
            if (call_id := _dialects.call_id(span)) and call_id in asked_ids:
                self._by_id[call_id].append(span)
            else:
                self._by_name[name := _dialects.tool_name(span)].append(span)
                self._relayed.update([name] if _dialects.relays_calls(span) else ())

    def _named(self, request: Request) -> list[Span]:
        asked = request.call.name
        relayed = (name for name in self._relayed if _dialects.is_prefixed(asked, name) or not asked)
        return self._by_name.get(asked) or self._by_name[next(relayed, asked)]

    def take(self, request: Request, by: str) -> Span | None:
        spans = self._by_id[request.call.id] if by == "id" else self._named(request)
        since = 0 if request.carried or by == "id" else request.by.start_ns - _SLACK_NS
        first = bisect.bisect_left(spans, since, key=lambda span: span.start_ns)
        for place, span in enumerate(spans[first : first + _MAX_TRIED], first):
            fits = _during(request, span) or (by == "id" and len(spans) == 1)
            if fits and (by != "arguments" or has_arguments(span, request.call.arguments)):
                return spans.pop(place)
        return None


def lacks_arguments(span: Span) -> bool:
    attributes = span.attributes
    is_withheld = names.DIGEST in attributes or names.CONTENT_MISSING in attributes
    return not is_withheld and _dialects.arguments(span).text is None


def _lent(request: Request, span: Span) -> Attributes:
    """MCP's spans, and others, have no content. The model's messages have it."""
    if request.call.arguments is None or not lacks_arguments(span):
        return {}
    result = request.answer.result if request.answer and _dialects.result(span).text is None else None
    return {names.ARGUMENTS: request.call.arguments} | ({} if result is None else {names.RESULT: result})


def untraced(requests: Sequence[Request], tools: Sequence[Span]) -> tuple[list[Request], dict[str, Attributes]]:
    """The requests that no span stands for, and by span id what the others add to theirs."""
    left, lent = list(requests), dict[str, Attributes]()
    if not (tools and requests):
        return left, lent
    traced = _Traced(tools, {request.call.id for request in requests})
    for by in ("id", "arguments", "name"):
        taken = [(request, traced.take(request, by)) for request in left]
        left = [request for request, span in taken if not span]
        lent |= {span.span_id: _lent(request, span) for request, span in taken if span}
    return left, lent


def span_of(request: Request, number: int, around: Span | None) -> Span:
    """It lasts from the model's asking until the model is given the answer, or as long as a span of its name."""
    call, answer, by = request.call, request.answer, request.by
    is_open = not (answer or around)
    unsure = answer and answer.unsure and not (answer.denied or (around and around.status == STATUS_ERROR))
    attributes: Attributes = {
        names.OPERATION: "execute_tool",
        names.TOOL_NAME: call.name,
        names.CALL_ID: call.id,
        names.ARGUMENTS: call.arguments,
        names.RESULT: answer.result if answer else None,
        names.STATUS: "pending" if is_open else "denied" if answer and answer.denied else None,
        names.CHECKS: ["unanswered=yes"] if is_open and not call.waits else ["unconfirmed=yes"] if unsure else None,
    }
    start = by.start_ns if request.carried else by.end_ns
    start, end = (around.start_ns, around.end_ns) if around else (start, max(start, request.answered_ns))
    failed = (answer and answer.failed and not answer.denied) or (around and around.status == STATUS_ERROR)
    return Span(
        by.trace_id,
        f"{derived_id(by.span_id, digits=11)}{number:05x}",  # They ascend, so parallel calls keep their listing.
        around.span_id if around else by.parent_id or by.span_id,
        f"execute_tool {call.name}",
        start,
        end,
        {key: value for key, value in attributes.items() if value is not None},
        STATUS_ERROR if failed else 0,
        flags=by.flags & 0xFF,
        resource=by.resource,
        scope=SCOPE,
    )


def inferred(requests: Sequence[Request], others: Sequence[Span]) -> list[Span]:
    """`others` are the run's spans that are not tools. An app may have named one after the call."""
    asked = {request.call.name for request in requests}
    named = _Traced([span for span in others if span.name in asked], ())
    return [span_of(one, number, named.take(one, "name")) for number, one in enumerate(requests) if one.call.name]


def gap(
    loop: Loop, requests: Sequence[Request], tools: Sequence[Span], is_traced: Callable[[Span], bool]
) -> str | None:
    """Why a call may have been missed. `requests` are the untraced ones."""
    if loop.unread:
        return f"a model's messages hold what may be a call, and is not read: {loop.unread[:80]}"
    if any(not one.call.name for one in requests):
        return "a model was given the result of a call that was not seen"
    if any(one.answer and one.answer.result is None and one.call.arguments is None for one in requests):
        return "a call shows only in a model's messages, which have no content"
    starts = sorted([span.start_ns for span in tools] + [one.by.end_ns for one in loop.requests if not one.carried])
    # Every loop ends in a reply with no tool span after it. That tells something only where tools get spans.
    last = [loop.last_unsure] if loop.last_unsure and not tools else []
    blind = sorted(loop.blind + loop.unsure + last, key=lambda span: span.start_ns)
    for place, span in enumerate(blind):
        until = next((later.start_ns for later in blind[place : place + 8] if later.start_ns > span.end_ns), None)
        first = bisect.bisect_left(starts, span.start_ns)
        if not (is_traced(span) or (first < len(starts) and (until is None or starts[first] <= until + _SLACK_NS))):
            if span not in loop.blind:
                return "a model may have asked for a call that no span shows; record the model's messages"
            return "a model asked for a call that no span shows; trace the tools, or record the model's messages"
    return None
