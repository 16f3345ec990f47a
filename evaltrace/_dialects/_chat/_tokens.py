"""A provider's own account of the tokens of one call."""

from typing import Any, NamedTuple

from evaltrace._content import dig, number

_INPUT = ("input_tokens", "prompt_tokens", "inputTokens", "promptTokens", "promptTokenCount", "prompt_token_count")
_OUTPUT = (
    "output_tokens", "completion_tokens", "outputTokens", "completionTokens", "candidatesTokenCount",
    "candidates_token_count",
)  # fmt: skip
_TOTAL = ("total_tokens", "totalTokens", "totalTokenCount", "total_token_count")
# Anthropic, Bedrock and Inspect count these beside the input.
_READ_BESIDE = ("cache_read_input_tokens", "cacheReadInputTokens", "input_tokens_cache_read")
_WRITE_BESIDE = ("cache_creation_input_tokens", "cacheWriteInputTokens", "input_tokens_cache_write")
# OpenAI, Gemini, DeepSeek, LangChain and Codex count these within it.
_READ_WITHIN = (
    "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens", "input_token_details.cache_read",
    "cachedContentTokenCount", "cached_content_token_count", "prompt_cache_hit_tokens", "cached_input_tokens",
    "cachedInputTokens", "cached_tokens",
)  # fmt: skip
_WRITE_WITHIN = ("input_token_details.cache_creation", "input_tokens_details.cache_write_tokens")
# Gemini counts these beside the input and the output.
_TOOL_INPUT = ("toolUsePromptTokenCount", "tool_use_prompt_token_count")
_THOUGHTS = ("thoughtsTokenCount", "thoughts_token_count")


class Tokens(NamedTuple):
    input: int | None  # With those that were read from a cache or written to one.
    output: int | None
    cache_read: int = 0
    cache_write: int = 0


def with_cached(inputs: int | None, outputs: int | None, cached: int, total: int | None, *, beside: bool) -> int | None:
    """The whole input. The numbers show whether `inputs` holds the cached tokens; where they do not, `beside` says."""
    if not cached:
        return inputs
    given = inputs or 0
    if cached > given:
        beside = True
    elif total:
        beside = total >= given + (outputs or 0) + cached
    return given + cached if beside else given


def _count(usage: dict[str, Any], keys: tuple[str, ...]) -> int | None:
    found = (number(dig(usage, *key.split(".")) if "." in key else usage.get(key)) for key in keys)
    return next((int(count) for count in found if count is not None and count >= 0), None)


def read_tokens(usage: Any) -> Tokens | None:
    if not isinstance(usage, dict):
        return None
    inputs, outputs = _count(usage, _INPUT), _count(usage, _OUTPUT)
    read, written = _count(usage, _READ_BESIDE), _count(usage, _WRITE_BESIDE)
    # LiteLLM repeats Anthropic's keys beside a `prompt_tokens` that holds them already.
    beside = bool(read or written) and "prompt_tokens" not in usage
    read, written = read or _count(usage, _READ_WITHIN) or 0, written or _count(usage, _WRITE_WITHIN) or 0
    inputs = with_cached(inputs, outputs, read + written, _count(usage, _TOTAL), beside=beside)
    if more := _count(usage, _TOOL_INPUT):
        inputs = (inputs or 0) + more
    if more := _count(usage, _THOUGHTS):
        outputs = (outputs or 0) + more
    return None if inputs is None and outputs is None else Tokens(inputs, outputs, read, written)
