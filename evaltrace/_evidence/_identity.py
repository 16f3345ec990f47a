"""Who gave a verdict: whether two names are one model, and whether a name can be a person's."""

import re

from evaltrace.contract import Contract

_HOSTED = re.compile(r"^(?:[a-z]{2,6}\.)?(?:anthropic|meta|amazon|mistral|cohere|openai)\.|^(?:meta-|ft:)")
# Dates, releases and packagings of one set of weights.
_EDITION = re.compile(
    r"-(?:\d{4}-\d\d-\d\d|\d{8}|\d\d-\d\d|[01]\d{2,3}|v\d+(?:-\d+)?|latest|preview|instruct|chat|it|hf|gguf|awq|gptq"
    r"|b?fp?(?:8|16|32)|int[48]|q\d[a-z0-9-]*)$"
)
_NOBODY = re.compile(
    r"tb[ad]|todo|n/?a|none|null|nobody|unknown|anon(ymous)?|x+|(your |full )?name|auto(mated|matic)?|ci|bot|ai|llm"
    r"|model|machine|system|agent|assistant|judge|evaltrace|chatgpt|.*\[bot\]|.*model-labell?ed.*|<.*>"
    r"|(.*/)?(gpt|claude|gemini|llama|mistral|qwen|deepseek)[- ]?(\d|opus|sonnet|haiku).*"
)
_GIVEN_NAMES = ("Ai", "Ci", "Na")  # Written so, these are people. In capitals or in lower case they are not.


def _plain(model: str) -> str:
    name = model.strip().lower().rpartition("/")[2].partition("@")[0]
    name = re.sub(r"^(?:openai|anthropic|azure|ollama|google[\w-]*|bedrock|groq):|::.*", "", name)
    # A fine-tune is named "ft:base:owner:label:id", and shares its base's blind spots.
    name = name.split(":")[1] if name.startswith("ft:") else name
    name = re.sub(r"[\s_:]+", "-", _HOSTED.sub("", name))
    while (shorter := _EDITION.sub("", name)) != name:
        name = shorter
    return re.sub(r"[^a-z0-9]", "", name) or name


def same_model(a: str, b: str) -> bool:
    """A provider's prefix, a date or a quantisation does not make another model. A size or a variant does."""
    return _plain(a) == _plain(b)


def declared_models(contract: Contract) -> list[str]:
    return [name for name in contract.bundle_components().get("model_name", "").split(",") if name.strip()]


def person_key(name: str) -> str:
    """Letter case and spacing do not make another person."""
    return " ".join(name.casefold().split())


def names_a_person(name: str, contract: Contract) -> bool:
    """False for a placeholder or a machine. Nothing here can tell whether the person is real."""
    models = [*declared_models(contract), *(member.name for member in (contract.judge.model if contract.judge else ()))]
    return (
        any(character.isalpha() for character in name)
        and (name.strip() in _GIVEN_NAMES or not _NOBODY.fullmatch(name.strip().lower()))
        and not any(same_model(name, model) for model in models)
    )
