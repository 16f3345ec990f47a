"""Finds and imports the example app, in a checkout or an installed wheel."""

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from evaltrace.datasets import Case, read_cases

FAULTY_BUILDS = ("faulty", "invents_policy", "refunds", "hides_failure", "echoes")


@dataclass(frozen=True, slots=True)
class Shop:
    folder: Path
    app: ModuleType
    builds: Mapping[str, Callable[..., Any]]
    core: Mapping[str, Case]

    @property
    def contract(self) -> Path:
        return self.folder / "contract.yaml"

    @property
    def cases(self) -> Path:
        return self.folder / "cases"


@functools.cache
def load() -> Shop:
    """Call it before `configure`: the contract enforces, so the tools must be wrapped by then."""
    package = Path(__file__).resolve().parent.parent
    folder = package / "_fixtures" if (package / "_fixtures").is_dir() else package.parent / "fixtures"
    sys.path.insert(0, str(folder))
    try:
        app, faulty = map(importlib.import_module, ("shopflow", "shopflow_faulty"))
        importlib.import_module("shopflow_rules")
    finally:
        sys.path.remove(str(folder))
    builds = {"good": app.support} | {name: getattr(faulty, name) for name in FAULTY_BUILDS}
    return Shop(folder, app, builds, {case.id: case for case in read_cases(folder / "cases/core.yaml")})
