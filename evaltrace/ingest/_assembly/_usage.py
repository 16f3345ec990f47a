"""A run's tokens and cost, each model call counted once."""

from collections.abc import Iterator

from evaltrace._dialects import Role, usage
from evaltrace._names import SCOPE
from evaltrace._records import STATUS_ERROR, Span
from evaltrace.ingest._assembly._duplicates import enclosed_pairs

Usage = tuple[int | None, int | None, float | None]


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


def _partial(models: list[Span], spent: dict[str, Usage], outer: dict[str, list[str]]) -> str | None:
    """Which totals leave out a call that succeeded. What the app reports itself is taken to fill the gaps."""
    calls: dict[str, list[Span]] = {}
    for span in models:
        calls.setdefault((outer.get(span.span_id) or [span.span_id])[-1], []).append(span)

    def lacks(*places: int) -> bool:
        having = {span.span_id for span in models if any(spent[span.span_id][n] is not None for n in places)}
        if not having or any(span.scope.name == SCOPE and span.span_id in having for span in models):
            return False
        made = (
            call for call in calls.values() if all(s.status != STATUS_ERROR and s.scope.name != SCOPE for s in call)
        )
        return any(having.isdisjoint(span.span_id for span in call) for call in made)

    return {(True, True): "both", (True, False): "tokens", (False, True): "cost_usd"}.get((lacks(0, 1), lacks(2)))


def _once(spent: dict[str, Usage], outer: dict[str, list[str]]) -> Iterator[Usage]:
    for span_id, (inputs, outputs, cost) in spent.items():
        around = [spent[other] for other in outer[span_id]]
        tokens = (None, None) if any(one[:2] != (None, None) for one in around) else (inputs, outputs)
        yield *tokens, None if any(one[2] is not None for one in around) else cost


def total_usage(
    root: Span, models: list[Span], spans: dict[str, Span], roles: dict[str, Role]
) -> tuple[Usage, str | None]:
    """The totals, and which of them are only partial."""
    spent = {span.span_id: usage(span) for span in models}
    outer: dict[str, list[str]] = {}
    for span in models:
        if span.scope.name != models[0].scope.name or roles.get(span.parent_id) in ("model", "other"):
            outer = _repeats(models, spent, spans, roles)
            break
    inputs = outputs = cost = None
    counted = priced = 0
    for more_in, more_out, more_cost in _once(spent, outer) if outer else spent.values():
        if more_in is not None:
            inputs, counted = (inputs or 0) + more_in, counted + 1
        if more_out is not None:
            outputs = (outputs or 0) + more_out
        if more_cost is not None:
            cost, priced = (cost or 0.0) + more_cost, priced + 1
    partial = _partial(models, spent, outer) if 0 < counted < len(models) or 0 < priced < len(models) else None
    if cost is None or (inputs is None and outputs is None):
        # An agent's own totals repeat its calls', and may run on across a resume: they are the last resort.
        own = usage(root)
        inputs, outputs = own[:2] if inputs is None and outputs is None else (inputs, outputs)
        cost = own[2] if cost is None else cost
    return (inputs, outputs, cost), partial
