"""A detector of the user's own: a function from text to the secrets in it."""

import dataclasses
import functools
import importlib
import importlib.util
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from evaltrace._errors import ContractError
from evaltrace._schema import Invalid
from evaltrace.redaction._hits import Hit

Find = Callable[[str], Iterable[str | tuple[int, int]] | None]


@dataclasses.dataclass
class OwnDetector:
    target: str
    function: Find | None = dataclasses.field(default=None, repr=False)
    # The contract's file and line, once it is known. Its module may lie beside that file.
    place: tuple[str, int | None] = dataclasses.field(default=("contract", None), compare=False, repr=False)

    def load(self) -> Find:
        if self.function:
            return self.function
        module, _, name = self.target.partition(":")
        try:
            found: Any = functools.reduce(
                getattr, name.split("."), _module(module, Path(self.place[0]).parent.resolve())
            )
            if not callable(found) or inspect.iscoroutinefunction(found):
                raise TypeError("it is not a plain function")
        except (Exception, SystemExit) as error:
            fix = "Put the module beside the contract or install it, and define the function with `def`."
            raise ContractError(
                f"cannot load {self.target}: {type(error).__name__}: {error}.", fix, *self.place
            ) from None
        return found  # type: ignore[no-any-return]


def _module(name: str, folder: Path) -> Any:
    beside = folder.joinpath(*name.split(".")).with_suffix(".py")
    sys.path.insert(0, str(folder))
    try:
        importlib.invalidate_caches()
        module = importlib.import_module(name)
        if beside.is_file() and Path(module.__file__ or "").resolve() != beside.resolve():
            # Another contract's module, or a library, got the name first.
            spec: Any = importlib.util.spec_from_file_location(name, beside)
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module
    finally:
        sys.path.remove(str(folder))


def _valid(given: Any) -> OwnDetector:
    if isinstance(given, OwnDetector):
        return given
    if callable(given) and not inspect.iscoroutinefunction(given):
        named = given if hasattr(given, "__qualname__") else type(given)
        return OwnDetector(f"{named.__module__}:{named.__qualname__}", given)
    if not (isinstance(given, str) and re.fullmatch(r"[\w.]+:[\w.]+", given)):
        raise Invalid("a detector is a plain function.", "Name it as module:function.")
    return OwnDetector(given)


Function = Annotated[
    Any, PlainValidator(_valid, json_schema_input_type=str), PlainSerializer(lambda own: own.target, return_type=str)
]


def hits(name: str, find: Find, data: bytes) -> Iterator[Hit]:
    """An answer that makes no sense raises, and the filter then fails closed."""
    text = data.decode(errors="surrogateescape")
    answer = find(text) or ()
    found = [answer] if isinstance(answer, str) else list(answer)
    spans = [one for one in found if not isinstance(one, str)]
    for value in {one for one in found if isinstance(one, str) and one}:
        if value not in text:
            raise ValueError("a detector returned a string that is not in the text")
        spans += (match.span() for match in re.finditer(re.escape(value), text))
    if not all(0 <= start <= end <= len(text) for start, end in spans):
        raise ValueError("a detector returned bounds outside the text")
    cuts = sorted({0, *itertools.chain.from_iterable(spans)})
    sizes = (len(text[a:b].encode(errors="surrogateescape")) for a, b in itertools.pairwise(cuts))
    offsets = dict(zip(cuts, itertools.accumulate(sizes, initial=0), strict=True))
    return (Hit(offsets[start], offsets[end], name) for start, end in spans if start < end)
