"""Names and places, which no pattern can find, through Presidio and a spaCy model."""

import importlib.util
import pathlib
from collections.abc import Callable, Iterator

from evaltrace._content import MARKER
from evaltrace._errors import ContractError, suggest
from evaltrace.redaction._hits import Hit, OverLimit, to_bytes
from evaltrace.redaction._policy import Policy

MAX_CHARACTERS = 100_000  # spaCy needs about 1 GB for a text of this length.
_MIN_SCORE = 0.5


def entity_finder(policy: Policy, allows: Callable[[str], bool]) -> Callable[[str], Iterator[Hit]]:
    try:
        from presidio_analyzer import AnalyzerEngine
        from presidio_analyzer.nlp_engine import NlpEngineProvider
    except ImportError:
        fix = 'Install evaltrace with its "presidio" extra, or remove the key.'
        raise ContractError("`redaction.presidio` is set, but Presidio is not installed.", fix) from None
    model = policy.presidio_model
    # Presidio would download a missing model, which an app must not do by surprise as it starts.
    if not (pathlib.Path(model).is_dir() or (model.isidentifier() and importlib.util.find_spec(model))):
        raise ContractError(f'the spaCy model "{model}" is not installed.', f"Run: python -m spacy download {model}")
    setup = {"nlp_engine_name": "spacy", "models": [{"lang_code": "en", "model_name": model}]}
    analyzer = AnalyzerEngine(nlp_engine=NlpEngineProvider(nlp_configuration=setup).create_engine())
    entities = [entity.upper() for entity in policy.presidio]
    for entity in set(entities) - set(known := analyzer.get_supported_entities("en")):
        raise ContractError(f'Presidio has no entity "{entity}".', suggest(entity, map(str.lower, known)))

    def find(text: str) -> Iterator[Hit]:
        if len(text) > MAX_CHARACTERS:
            raise OverLimit("too_large")
        for found in analyzer.analyze(text, "en", entities=entities, score_threshold=_MIN_SCORE):
            value = text[found.start : found.end]
            if not allows(value) and MARKER[1:-1] not in value:
                start = len(to_bytes(text[: found.start]))
                yield Hit(start, start + len(to_bytes(value)), found.entity_type.lower())

    return find
