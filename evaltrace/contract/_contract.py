"""The contract as a whole, and loading it."""

import functools
import hashlib
import json
import pathlib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from evaltrace import _yaml
from evaltrace._errors import ContractError, InputError
from evaltrace._files import StrPath
from evaltrace._schema import Invalid, Text
from evaltrace.contract._evaluation import EvaluationKeys
from evaltrace.contract._evidence import Evidence
from evaltrace.contract._graph import Graph, Tier
from evaltrace.contract._monitoring import MonitoringKeys
from evaltrace.contract._release import ReleaseKeys
from evaltrace.contract._rules import Rule
from evaltrace.contract._selector import fits
from evaltrace.redaction import Policy

VERSION = 1


class Contract(ReleaseKeys, MonitoringKeys, EvaluationKeys):
    """What an agent may do. Redaction, grading, metrics, alerts and the release decision all come from it."""

    version: int = VERSION
    feature: Text = Field(min_length=1, max_length=128)
    owner: Text = ""
    authority: Tier = "execute"
    enforce: bool = False
    redaction: Policy = Policy()
    graph: Graph = Graph()
    rubric: dict[str, Rule] = {}
    evidence: Evidence | None = None

    _source: _yaml.Document | None = PrivateAttr(None)

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, dict):
            # Before the keys are checked: a later version may have keys that this one lacks.
            if str(data.get("version", VERSION)) != str(VERSION):
                fix = f"Write `version: {VERSION}`, or upgrade evaltrace."
                raise Invalid(f"this release reads contracts of version {VERSION} only.", fix, "version")
            return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        return super().expand(data)

    @field_validator("feature")
    @classmethod
    def _printable(cls, feature: str) -> str:
        if not feature.isprintable():
            raise Invalid("`feature` holds a line break or control character.", "Use a short name.")
        return feature

    @model_validator(mode="after")
    def _rules_name_nodes(self) -> Self:
        for rule_id, rule in self.rubric.items():
            for path, selector in rule.selectors():
                at = ("rubric", rule_id, *path, "node")
                for name in selector.node:
                    if name not in self.graph.nodes and not name.strip():
                        raise Invalid(f'"{name}" would match no step.', "Give a name, or select by `tier`.", *at)
                    # A forbidden tool has no place in the graph, and with no graph there is nothing to check against.
                    if rule.kind != "never" and self.graph.nodes and not any(fits(name, n) for n in self.graph.nodes):
                        self.graph.require_node(name, *at)
        return self

    def tier(self, tool: str) -> Tier:
        """An undeclared or tierless tool is taken to have effects."""
        node = self.graph.nodes.get(tool)
        return node.tier if node and node.tier else "execute"

    @functools.cached_property
    def hash(self) -> str:
        """Unchanged by comments, layout, key order and defaults that are spelt out."""
        data = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def file(self) -> str:
        return self._source.file if self._source else "contract"

    @property
    def folder(self) -> pathlib.Path:
        """What relative paths in the contract start from."""
        return pathlib.Path(self.file).parent

    @property
    def as_written(self) -> Any:
        return self._source.data if self._source else {}

    def line(self, *path: str | int) -> int | None:
        return self._source.line(path) if self._source and self._source.lines else None


def bundle_with(contract: Contract, own: Mapping[str, object] | None) -> dict[str, str]:
    """The contract's bundle, under the components that a process knows only as it runs."""
    known = {str(name): str(value) for name, value in (own or {}).items() if value is not None}
    return contract.bundle_components() | known


ContractLike = Contract | Mapping[str, Any] | StrPath


def load(source: ContractLike) -> Contract:
    """Reads a contract from a YAML file or a mapping. Raises ContractError with file, line, cause and fix."""
    if isinstance(source, Contract):
        return source
    try:
        document = _yaml.Document("contract", dict(source), {}) if isinstance(source, Mapping) else _yaml.load(source)
    except InputError as error:
        raise ContractError(*error.args) from None
    if document.data is None:
        fix = "Start with `feature: <name>`, or draft one with `evaltrace init`."
        raise ContractError("the contract is empty.", fix, document.file, 1)
    contract = document.validate(Contract, ContractError)
    contract._source = document
    for name, detector in contract.redaction.detectors.items():
        detector.place = contract.file, contract.line("redaction", "detectors", name)
    return contract
