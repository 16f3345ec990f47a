"""The tokens and the cost on one span, in whichever dialect."""

from typing import Any

from evaltrace import _names as names
from evaltrace._content import number
from evaltrace._dialects._chat import with_cached
from evaltrace._dialects._dialect import Keys
from evaltrace._dialects._lookup import first_of, model_name
from evaltrace._dialects._prices import Counts, estimate
from evaltrace._dialects._tables import dialects_of, merged
from evaltrace._records import Span

_INPUT, _OUTPUT, _TOTAL = map(merged, ("input_tokens", "output_tokens", "total_tokens"))
_READ, _WRITTEN = map(merged, ("cache_read_tokens", "cache_write_tokens"))
_COSTS, _COST_PARTS, _PROVIDERS = map(merged, ("cost", "cost_parts", "provider"))
_COUNTED = frozenset(_INPUT + _OUTPUT + _READ + _WRITTEN)
_CACHED, _PRICED = frozenset(_READ + _WRITTEN), frozenset(_COSTS + _COST_PARTS)


def _amount(attributes: dict[str, Any], keys: Keys) -> float | None:
    for key in keys:
        if key in attributes:
            value = attributes[key]
            amount = value if type(value) is int else number(value)
            if amount is not None and amount >= 0:
                return amount
    return None


def _count(attributes: dict[str, Any], keys: Keys) -> int | None:
    return None if (amount := _amount(attributes, keys)) is None else int(amount)


def _tokens(span: Span) -> Counts:
    attributes = span.attributes
    inputs, outputs = attributes.get(names.INPUT_TOKENS), attributes.get(names.OUTPUT_TOKENS)
    if not (type(inputs) is int and type(outputs) is int and inputs | outputs >= 0):
        if attributes.keys().isdisjoint(_COUNTED):
            return None, None, 0, 0
        inputs, outputs = _count(attributes, _INPUT), _count(attributes, _OUTPUT)
    if attributes.keys().isdisjoint(_CACHED):
        return inputs, outputs, 0, 0
    read, written = _count(attributes, _READ) or 0, _count(attributes, _WRITTEN) or 0
    # The conventions count cached tokens within the input, and so do nearly all instrumentors.
    beside = any(dialect.cache_is_beside(span) for dialect in dialects_of(span))
    total = None if beside else _count(attributes, _TOTAL)
    return with_cached(inputs, outputs, read + written, total, beside=beside), outputs, read, written


def usage(span: Span) -> tuple[int | None, int | None, float | None]:
    """Input tokens with the cached ones, output tokens, and the recorded cost in USD."""
    attributes = span.attributes
    inputs, outputs, _, _ = _tokens(span)
    if attributes.keys().isdisjoint(_PRICED):
        return inputs, outputs, None
    cost = _amount(attributes, _COSTS)
    if cost is None:
        cost = sum(_amount(attributes, (key,)) or 0 for key in _COST_PARTS) or None
    # An instrumentor writes 0 for a model that it has no price for. Only the app can say that a call was free.
    unpriced = cost == 0 and names.COST_USD not in attributes and (inputs, outputs) != (0, 0)
    return inputs, outputs, None if unpriced else cost


def estimated_cost(span: Span, *, summed: bool = False) -> float | None:
    """As an earlier hop estimated it, or else from the span's model and tokens."""
    attributes = span.attributes
    if names.ESTIMATED_COST in attributes:
        return _amount(attributes, (names.ESTIMATED_COST,))
    answered = attributes.get("gen_ai.response.model")
    if not ((asked := model_name(span)) or answered):
        return None
    if (tokens := _tokens(span))[0] is None:
        return None
    provider = first_of(span, _PROVIDERS) or ""
    found = estimate(answered, tokens, provider, span.start_ns, summed=summed) if answered else None
    return estimate(asked, tokens, provider, span.start_ns, summed=summed) if found is None else found
