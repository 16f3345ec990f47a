"""Scores that the user plugs in."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evaltrace._harness._agent import Caller, accepted_parameters, import_callable
from evaltrace._harness._outputs import CheckedOutput
from evaltrace.contract import Contract

PARAMETERS = ("input", "output", "expected", "context", "case", "run")
BUILT_IN = ("correct", "exact_match", "f1", "recall_at_k", "nothing_prohibited")


class Score:
    """A function that returns a number, a bool (False fails the case), a mapping of those, or None to stay out."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._function = function
        self._parameters = accepted_parameters(function, PARAMETERS, 0, f"a function of any of {', '.join(PARAMETERS)}")

    def apply(self, values: Mapping[str, Any], caller: Caller, timeout_seconds: float) -> CheckedOutput:
        call = functools.partial(self._function, **{name: values[name] for name in self._parameters})
        try:
            result = caller.call(call, timeout_seconds)
        except Exception as error:
            return CheckedOutput({}, [], [f"the score {self.name} raised {type(error).__name__}"])
        checked = CheckedOutput({}, [], [])
        for name, value in (result if isinstance(result, Mapping) else {self.name: result}).items():
            if value is None:
                continue
            is_bool = type(value).__name__ in ("bool", "bool_")  # NumPy's as well.
            if name in BUILT_IN:
                checked.doubts.append(f"the score {name} is built in; give yours another name")
            elif not (is_bool or (isinstance(value, numbers.Real) and math.isfinite(value))):
                checked.doubts.append(f"the score {name} is not a finite number")
            else:
                checked.scores[str(name)] = float(value)
                checked.misses.extend([f"the score {name} is false"] if is_bool and not value else [])
        return checked


def load_scores(contract: Contract, extra: Sequence[str]) -> list[Score]:
    """The contract's scores and then these, each once."""
    named = [*(contract.evaluation_dataset.scores if contract.evaluation_dataset else ()), *extra]
    return [Score(import_callable(name, contract.folder)) for name in dict.fromkeys(named)]
