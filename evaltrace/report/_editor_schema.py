"""The JSON Schema of contracts. pydantic knows each key's full form; the short forms are added here."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from evaltrace._schema import Invalid, Model, _listed
from evaltrace.contract import SWITCHES, VERSION, Contract

_NULL, _TEXT, _LIST = {"type": "null"}, {"type": "string"}, {"type": "array"}
_NAMES = {"type": "array", "items": {"type": ["string", "number"]}}
# A value of each type, to ask a model's `expand` whether it has a short form of that type.
_PROBES: list[tuple[Any, JsonSchemaValue]] = [
    (None, _NULL), (True, {"const": True}), (7, {"type": "number"}), ("required", _TEXT), (["word"], _LIST),
]  # fmt: skip
# The short forms of single keys, which no probe would find.
_SHORT_KEYS: dict[str, dict[str, list[JsonSchemaValue]]] = {
    "Graph": {"nodes": [_NAMES, _NULL]},
    "Rollout": {"strata": [{"type": "object", "additionalProperties": {"type": ["integer", "object"]}}]},
    "Stratum": {"match": [_TEXT]},
    "Criterion": {"anchors": [_NAMES]},
    "Prompt": {"parts": [_TEXT, _LIST]},
}


def _either(*forms: JsonSchemaValue) -> JsonSchemaValue:
    """Editors show the description of the outermost schema, so it moves there."""
    first, *others = forms
    notes = {key: first[key] for key in ("description", "default") if key in first}
    first = {key: value for key, value in first.items() if key not in notes}
    choices = first["anyOf"] if first.keys() == {"anyOf"} else [first]
    return notes | {"anyOf": choices + [form for form in others if form not in choices]}


def _also(form: JsonSchemaValue) -> list[JsonSchemaValue]:
    """Any top-level key may be left empty, and one that takes prose in any shape takes `true` as a word."""
    is_prose = _LIST | {"items": {}} in form.get("anyOf", ())
    return [_NULL, {"type": "boolean"}] if is_prose else [_NULL]


def _expands(model: type[Model], value: Any) -> bool:
    try:
        return isinstance(model.expand(value), dict)
    except Invalid:
        return False


class _WithShortForms(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        full, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is _listed:
            return _either(full, full["items"], _NULL)
        if "json_schema_input_schema" not in schema and full.get("type") in ("string", "integer", "number"):
            return {"type": ["string", "number", "boolean"]}  # It converts scalars, and does not say which.
        return full

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        full, model = super().model_schema(schema), schema["cls"]
        keys = full["properties"]
        for key, forms in _SHORT_KEYS.get(model.__name__, {}).items():
            keys[key] = _either(keys[key], *forms)
        if model is Contract:
            keys["version"] = {"enum": [VERSION, str(VERSION), None]}
            keys |= {
                key: _either(form, *_also(form)) for key, form in keys.items() if key not in ("feature", "version")
            }
            return full
        if model.__name__ == "Dataset":
            keys["path"] = keys["cases"]
        if model.__name__ == "ReviewPolicy":
            del full["additionalProperties"]  # Any other key is prose.
        if model.__name__ == "Rule":
            return _either(full, {"enum": list(SWITCHES)})
        forms = [form for value, form in _PROBES if _expands(model, value)]
        return _either(full, *forms) if forms else full


def editor_schema() -> dict[str, Any]:
    """It accepts all that the loader does. Names that refer to one another are left to `evaltrace check`."""
    schema = Contract.model_json_schema(schema_generator=_WithShortForms)
    return {"$schema": _WithShortForms.schema_dialect, **schema, "title": "evaltrace contract"}
