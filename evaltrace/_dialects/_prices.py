"""What a model call cost at list prices, as the installed release of genai-prices has them."""

import functools
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from evaltrace._content import MARKER

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

_SLOT_SECONDS = 1800  # Some prices change with the time of day, on the half hour.
_MAX_NAME = 200
_MAX_TOKENS = 10**15

Counts = tuple[int | None, int | None, int, int]  # As in `Tokens`.
Rates = tuple[float, float, float, float, float]
"""USD for a token of input, of output, read from the cache and written to it; and for the request."""


@functools.cache
def _price_list() -> "DataSnapshot":
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    # Not the library's shared list, which the app may have replaced with a downloaded one.
    return DataSnapshot(providers=providers, from_auto_update=False)


@functools.lru_cache(512)
def _model(name: str, provider: str) -> "ModelInfo | None":
    # Routers write "openai/gpt-4o", and pydantic-ai "openai:gpt-4o".
    prefix, _, rest = name.partition("/" if "/" in name else ":")
    tries = [(name, provider.partition(".")[0]), (name, provider), (rest, prefix), (name.removeprefix("models/"), None)]
    for model, seller in tries:
        if model and seller != "":
            try:
                return _price_list().find_provider_model(model, None, seller, None)[1]
            except LookupError:
                continue
    return None


def _per_token(price: Any, input_tokens: int) -> float:
    if hasattr(price, "tiers"):
        price = next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base)
    return float(price or 0) / 1e6


@functools.lru_cache(2048)
def _rates(name: str, provider: str, slot: int) -> tuple[tuple[int, Rates], ...]:
    """The rates for a call with at least so many input tokens, the largest first. Empty if the model has no price."""
    if not name or MARKER in name or (model := _model(name, provider)) is None:
        return ()
    get = vars(model.get_prices(datetime.fromtimestamp(slot * _SLOT_SECONDS, UTC))).get
    if not (plain := get("input_mtok")):
        return ()
    cached = (plain if (price := get(key)) is None else price for key in ("cache_read_mtok", "cache_write_mtok"))
    prices, request = (plain, get("output_mtok"), *cached), float(get("requests_kcount") or 0) / 1000
    found = []
    for least in sorted({0, *(tier.start + 1 for one in prices for tier in getattr(one, "tiers", ()))}, reverse=True):
        inputs, outputs, read, written = (_per_token(price, least) for price in prices)
        found.append((least, (inputs, outputs, read, written, request)))
    return tuple(found)


def estimate(model: Any, tokens: Counts, provider: Any = "", time_ns: int = 0, *, summed: bool = False) -> float | None:
    """USD, or None. With no time, today's prices hold. `summed` tokens are of many calls, so they reach no tier."""
    inputs, outputs, read, written = tokens
    if inputs is None or not 0 < inputs + (outputs or 0) < _MAX_TOKENS:
        return None
    if type(model) is not str or len(model) > _MAX_NAME:
        return None
    provider = provider if type(provider) is str and len(provider) <= _MAX_NAME else ""
    seconds = time_ns // 10**9 or int(time.time()) // 86400 * 86400 + 43200
    for least, rates in _rates(model, provider, seconds // _SLOT_SECONDS):
        if least <= (0 if summed else inputs):
            if outputs is None and rates[1]:
                return None
            fresh = max(inputs - read - written, 0)
            return fresh * rates[0] + (outputs or 0) * rates[1] + read * rates[2] + written * rates[3] + rates[4]
    return None
