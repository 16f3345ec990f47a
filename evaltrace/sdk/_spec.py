"""What is fixed about a wrapped function or block, worked out once."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, Literal

from evaltrace import _names

Kind = Literal["tool", "agent", "workflow", "step", "model"]
_OPERATIONS = {"tool": "execute_tool", "agent": "invoke_agent", "workflow": "invoke_workflow"}
_NAME_KEYS = {"tool": _names.TOOL_NAME, "agent": _names.AGENT_NAME, "workflow": "gen_ai.workflow.name"}
_PLAIN_TYPES = frozenset((str, int, float, bool, list, dict, type(None)))

wrapped_tools: dict[str, Callable[..., Any]] = {}  # By name, undecorated.
adapters: set[str] = set()  # Those in use.
tool_specs: "dict[str, Spec]" = {}


class Spec:
    def __init__(
        self,
        kind: Kind,
        name: str,
        function: Callable[..., Any] | None = None,
        *,
        schema_version: str | None = None,
        idempotency_key: str | None = None,
        ignore: Collection[str] = (),
        feature: str | None = None,
    ) -> None:
        self.feature = feature
        self.kind, self.name, self.idempotency_key = kind, name, idempotency_key
        self.is_run = kind in ("agent", "workflow")
        self.input_key, self.output_key = (
            (_names.INPUT, _names.OUTPUT) if self.is_run else (_names.ARGUMENTS, _names.RESULT)
        )
        if kind == "step":
            self.span_name, self.attributes = name, {_names.STEP: name}
        elif kind == "model":
            self.span_name, self.attributes = name, {_names.OPERATION: "chat"}
        else:
            self.span_name = f"{_OPERATIONS[kind]} {name}"
            self.attributes = {_names.OPERATION: _OPERATIONS[kind], _NAME_KEYS[kind]: name}
        if schema_version is not None:
            self.attributes[_names.SCHEMA_VERSION] = str(schema_version)

        parameters = _parameters(function) if function else []
        self._positional = tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
        self._rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._ignored = {*([ignore] if isinstance(ignore, str) else ignore)}
        if parameters and not any(p.kind == p.VAR_KEYWORD for p in parameters):
            for unknown in {*self._ignored, idempotency_key} - {None, *(p.name for p in parameters)}:
                raise TypeError(f"{name}() has no parameter named {unknown!r}")
        self._ignored |= {"self", "cls"}.intersection(self._positional[:1])

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """By name and with defaults, so that a call is the same call however it is spelt."""
        bound = dict(zip(self._positional, args, strict=False)) if args else {}
        if len(args) > len(self._positional):
            bound[self._rest] = args[len(self._positional) :]
        bound.update(kwargs)
        for name, default in self._defaults.items():
            bound.setdefault(name, default)
        for name in self._ignored:
            bound.pop(name, None)
        if _PLAIN_TYPES.issuperset(map(type, bound.values())):
            return bound
        from evaltrace._dialects import CONTEXT_TYPES  # Not above: decorating must stay cheap to import.

        # What a framework hands a tool holds the whole conversation, and the app's clients.
        return {name: value for name, value in bound.items() if type(value).__name__ not in CONTEXT_TYPES}


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except NameError:
        # From Python 3.14 reading a signature evaluates annotations, which may name what is not defined yet.
        import annotationlib  # type: ignore[import-not-found,unused-ignore]

        options: dict[str, Any] = {"annotation_format": annotationlib.Format.STRING}
        return list(inspect.signature(function, **options).parameters.values())
    except (TypeError, ValueError):
        return []
