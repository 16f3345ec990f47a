"""A run's tokens and cost, each model call counted once."""

from typing import TypeVar

from msgspec import Struct

from evaltrace._dialects import Role, estimated_cost, usage
from evaltrace._names import SCOPE
from evaltrace._records import STATUS_ERROR, Span
from evaltrace.ingest._assembly._duplicates import enclosed_pairs

Usage = tuple[int | None, int | None, float | None]
_Amount = TypeVar("_Amount", int, float)
_PARTIAL = {(True, True): "both", (True, False): "tokens", (False, True): "cost_usd"}


def _wrappers(span: Span, spans: dict[str, Span], roles: dict[str, Role]) -> list[str]:
    """The model spans around this one. A tool or an agent in between makes it a call of its own."""
    found: list[str] = []
    for _ in range(16):
        role = roles.get(span.parent_id)
        if role is None or role in ("tool", "agent", "step"):
            break
        span = spans[span.parent_id]
        if role == "model":
            found.append(span.span_id)
    return found


def _repeats(
    models: list[Span], spent: dict[str, Usage], spans: dict[str, Span], roles: dict[str, Role]
) -> dict[str, list[str]]:
    """For each model span, the others that recorded the same call."""
    outer = {span.span_id: [one for one in _wrappers(span, spans, roles) if one in spent] for span in models}
    taken: set[tuple[str, str]] = set()
    for inner, around in enclosed_pairs([span for span in models if not outer[span.span_id]]):
        for span in around:
            key, tokens = (span.span_id, inner.scope.name), spent[span.span_id][:2]
            if key not in taken and tokens == spent[inner.span_id][:2] and any(tokens) and not outer[span.span_id]:
                taken.add(key)
                outer[inner.span_id] = [span.span_id]
                break
    return outer


class Total(Struct, gc=False):
    """Of some model calls. None means that none of them says."""

    input: int | None = None
    output: int | None = None
    recorded: float | None = None
    cost: float | None = None  # With the estimates.
    lacks_tokens: bool = False  # A call that succeeded is missing from them.
    lacks_cost: bool = False

    def add(self, other: "Total") -> None:
        if other.input is not None:
            self.input = (self.input or 0) + other.input
        if other.output is not None:
            self.output = (self.output or 0) + other.output
        if other.recorded is not None:
            self.recorded = (self.recorded or 0.0) + other.recorded
        if other.cost is not None:
            self.cost = (self.cost or 0.0) + other.cost
        self.lacks_tokens |= other.lacks_tokens
        self.lacks_cost |= other.lacks_cost

    @property
    def tokens(self) -> int | None:
        return None if self.input is None and self.output is None else (self.input or 0) + (self.output or 0)


def _own(span: Span, spent: Usage, estimates: bool) -> Total:
    inputs, outputs, recorded = spent
    cost = estimated_cost(span) if recorded is None and estimates else recorded
    owed = span.status != STATUS_ERROR and span.scope.name != SCOPE
    unpriced = cost is None and (owed or (estimates and bool(inputs or outputs)))
    return Total(inputs, outputs, recorded, cost, owed and inputs is None and outputs is None, unpriced)


def _larger(one: _Amount | None, other: _Amount | None) -> _Amount | None:
    return other if one is None else one if other is None else max(one, other)


def _wrapped(own: Total, inner: Total) -> Total:
    """A wrapper repeats the calls in it, or only some of them, so the larger figure is the truer one."""
    short = (own.tokens or 0) < (inner.tokens or 0)
    recorded = _larger(own.recorded, inner.recorded)
    if own.recorded is not None and not (short and own.tokens):
        cost, lacks_cost = recorded, inner.lacks_cost and recorded != own.recorded
    elif inner.cost is not None and not inner.lacks_cost and (own.tokens or 0) <= (inner.tokens or 0):
        cost, lacks_cost = _larger(own.recorded, inner.cost), False
    else:
        cost = _larger(own.cost, inner.cost)
        lacks_cost = (inner.lacks_cost and (short or own.cost is None)) or (own.cost is None and bool(own.tokens))
    lacks_tokens = inner.lacks_tokens and (short or own.lacks_tokens)
    inputs, outputs = _larger(own.input, inner.input), _larger(own.output, inner.output)
    return Total(inputs, outputs, recorded, cost, lacks_tokens, lacks_cost)


def _nested(own: dict[str, Total], outer: dict[str, list[str]]) -> Total:
    """Folds each call into the one around it, from the inside out."""
    inside: dict[str, list[str]] = {}
    for span_id in own:
        inside.setdefault(next(iter(outer[span_id]), ""), []).append(span_id)
    order = [""]
    for span_id in order:
        order += inside.get(span_id, ())
    order += sorted(own.keys() - set(order))  # Spans that are their own ancestors.
    total, inner, done = Total(), dict[str, Total](), set[str]()
    for span_id in reversed(order[1:]):
        found = _wrapped(own[span_id], inner[span_id]) if span_id in inner else own[span_id]
        done.add(span_id)
        around = next((other for other in outer[span_id][:1] if other not in done), None)
        (inner.setdefault(around, Total()) if around else total).add(found)
    return total


def _calls(models: list[Span], spans: dict[str, Span], roles: dict[str, Role], has_own_cost: bool) -> Total:
    spent = {span.span_id: usage(span) for span in models}
    # What the app reports itself is taken to fill the gaps.
    reported = [spent[span.span_id] for span in models if span.scope.name == SCOPE]
    priced = bool(reported) and any(one[2] is not None for one in reported)
    estimates = not priced and not (has_own_cost and all(one[2] is None for one in spent.values()))
    own = {span.span_id: _own(span, spent[span.span_id], estimates) for span in models}
    for span in models:
        if span.scope.name != models[0].scope.name or roles.get(span.parent_id) in ("model", "other", "chain"):
            total = _nested(own, _repeats(models, spent, spans, roles))
            break
    else:
        total = Total()
        for one in own.values():
            total.add(one)
    if reported:
        total.lacks_tokens &= all(one[:2] == (None, None) for one in reported)
        total.lacks_cost &= not priced
    return total


def total_usage(
    root: Span, models: list[Span], spans: dict[str, Span], roles: dict[str, Role]
) -> tuple[Usage, str | None, bool]:
    """The totals, which of them are only partial, and whether the cost is an estimate."""
    # An agent's own totals repeat its calls', and may run on across a resume: they are the last resort.
    own = usage(root)
    total = _calls(models, spans, roles, own[2] is not None) if models else Total()
    # An estimate that leaves out a call would be taken for the run's cost.
    cost = total.recorded if total.lacks_cost else total.cost
    counted, estimated = total.tokens is not None, cost != total.recorded
    partial = _PARTIAL.get((total.lacks_tokens and counted, total.lacks_cost and cost is not None))
    if cost is None:
        cost = own[2]
    if cost is None and not counted:
        cost = estimated_cost(root, summed=True)
        estimated = cost is not None
    return (total.input, total.output, cost) if counted else (own[0], own[1], cost), partial, estimated
