"""CEL expressions: compiled when the contract loads, and evaluated on only the content that they name."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from evaltrace._content import MARKER
from evaltrace._errors import suggest
from evaltrace._schema import Invalid
from evaltrace.redaction import valid_pattern

MAX_LENGTH = 2000
MAX_VALUES = 100_000  # Those that one evaluation may be given.
MAX_COST = 1_000_000  # The longest list's length, to the power of how deeply macros such as `all` are nested.

Path = tuple[str, ...]

_LITERAL = re.compile(
    r"""[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')|\"\"\".*?\"\"\"|'''.*?'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    r"|//[^\n]*",
    re.DOTALL,
)
_PATH = re.compile(r"(?<![\w.])[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+(?!\s*\())*")
_MACRO = re.compile(r"\.(?:all|exists|exists_one|map|filter)\s*$")
_PATTERN = re.compile(r"""\.matches\(\s*([rR]?(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'))\s*\)""")
_ERROR = re.compile(r"<input>:(\d+):(\d+): (.*)")
_FAILURES = {"Key not found": "a field that it reads is absent", "No matching overload": "a value has another type"}


class Unknown(NamedTuple):
    """It could not be evaluated. `why` never quotes content."""

    why: str


class _Unusable(Exception):
    pass


@functools.cache
def _environment(variables: tuple[str, ...]) -> Any:
    try:
        from cel_expr_python import cel
    except ImportError:
        raise Invalid(
            "expressions need the package cel-expr-python.", "Install it, on Python 3.14 or earlier."
        ) from None
    return cel.NewEnv(variables={name: cel.Type.STRING if name == "user" else cel.Type.DYN for name in variables})


def _compiled(text: str, variables: tuple[str, ...]) -> Any:
    if len(text) > MAX_LENGTH:
        raise Invalid(
            f"this expression is over the limit of {MAX_LENGTH:,} characters.", "Split it into several rules."
        )
    environment = _environment(variables)
    try:
        program = environment.compile(text)
    except RuntimeError as error:
        line, column, cause = found.groups() if (found := _ERROR.search(str(error))) else ("1", "1", str(error))
        name = re.match(r"undeclared reference to '(\w+)", cause)
        fix = suggest(name[1], variables) if name else "Correct it. Write `&&`, `||` and `==`, and text in quotes."
        place = f"column {column}" if line == "1" else f"its line {line}, column {column}"
        raise Invalid(f"not valid CEL at {place}: {cause.partition(' (in container')[0][:200]}.", fix) from None
    if str(program.return_type()) not in ("BOOL", "DYN"):
        raise Invalid("this expression is neither true nor false.", "Compare it with something.")
    for literal in _PATTERN.findall(text):
        valid_pattern(environment.compile(literal).eval(data={}).value())
    return program


def _top_level(masked: str, operator: str) -> list[int]:
    depth, found = 0, []
    for place, character in enumerate(masked):
        depth += (character in "([{") - (character in ")]}")
        if depth == 0 and masked.startswith(operator, place):
            found.append(place)
    return found


def _nesting(masked: str) -> int:
    opened, deepest = list[bool](), 0
    for place, character in enumerate(masked):
        if character == "(":
            opened.append(bool(_MACRO.search(masked, max(place - 16, 0), place)))
            deepest = max(deepest, sum(opened))
        elif character == ")" and opened:
            opened.pop()
    return deepest


class _Projection:
    """Copies the named parts of some values. The library converts all that it is given, and stops text at a NUL."""

    def __init__(self) -> None:
        self.values = self.longest = 0

    def along(self, value: Any, tree: dict[str, Any] | None) -> Any:
        if tree is None or type(value) is not dict:
            return self.whole(value)
        if not tree.keys() <= value.keys() and any(MARKER in key for key in value):
            raise _Unusable
        found = {}
        for key, below in tree.items():
            if key in value:
                item = value[key]
                is_plain = type(item) is bool or (type(item) is int and -(1 << 63) < item < 1 << 63)
                found[key] = item if is_plain else self.along(item, below)
        return found

    def whole(self, value: Any) -> Any:
        self.values += 1
        if isinstance(value, str):
            if MARKER in value:
                raise _Unusable
            return (value if value.isascii() else value.encode(errors="replace").decode()).replace("\0", "\ufffd")
        if isinstance(value, dict | list):
            self.longest = max(self.longest, len(value))
            if self.values + len(value) > MAX_VALUES:
                raise OverflowError
            if isinstance(value, list):
                return [self.whole(item) for item in value]
            return {self.whole(key): self.whole(item) for key, item in value.items()}
        return float(value) if type(value) is int and abs(value) >> 63 else value


class Expression:
    """Raises Invalid."""

    def __init__(self, text: str, variables: tuple[str, ...]) -> None:
        self.text, self._variables = text.strip(), variables
        self._program = _compiled(self.text, variables)
        self._masked = _LITERAL.sub(lambda found: "#" * len(found[0]), self.text)
        self._nesting = _nesting(self._masked)
        self._tree: dict[str, Any] = {}
        named = (tuple(found.split(".")) for found in _PATH.findall(self._masked))
        self.paths = [path for path in dict.fromkeys(named) if path[0] in variables]
        for path in sorted(self.paths, key=len, reverse=True):
            functools.reduce(lambda tree, key: tree.setdefault(key, {}), path[:-1], self._tree)[path[-1]] = None
        self.reads = frozenset(self._tree)

    def __str__(self) -> str:
        return " ".join(self.text.split())

    def named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The parts of these values that it names. A variable of which such a part is redacted is left out."""
        return self._project(values, _Projection())

    def _project(self, values: Mapping[str, Any], projection: _Projection) -> dict[str, Any]:
        data = {}
        for name, tree in self._tree.items():
            try:
                if name in values:
                    data[name] = projection.along(values[name], tree)
            except _Unusable:
                continue
        return data

    def evaluate(self, values: Mapping[str, Any]) -> bool | Unknown:
        """Leave out of `values` what is not known. It matters only if the answer rests on it."""
        try:
            data = self._project(values, projection := _Projection())
            if projection.longest**self._nesting > MAX_COST:
                raise OverflowError
            result = self._program.eval(data=data).value()
        except (OverflowError, RecursionError, RuntimeError):
            return Unknown("it is over the limit of cost")
        if type(result) is bool:
            return result
        if missing := sorted(self.reads - data.keys()):
            return Unknown(f"`{missing[0]}` is missing, redacted or malformed")
        # The library's own message may quote a value.
        known = (why for sign, why in _FAILURES.items() if isinstance(result, str) and sign in result)
        return Unknown(next(known, "it gave an error, or something other than true or false"))

    def _split(self, operator: str) -> list[tuple[int, int]]:
        places = _top_level(self._masked, operator)
        return list(zip([0, *(place + len(operator) for place in places)], [*places, len(self.text)], strict=True))

    @functools.cached_property
    def conditions(self) -> tuple["Expression", ...]:
        """The parts that must all be true."""
        masked = self._masked
        if masked[:1] == "(" and _top_level(masked, ")")[:1] == [len(masked) - 1]:
            return expression(self.text[1:-1], self._variables).conditions
        if _top_level(masked, "||") or _top_level(masked, "?") or len(parts := self._split("&&")) == 1:
            return (self,)
        return tuple(one for a, b in parts for one in expression(self.text[a:b], self._variables).conditions)

    def equalities(self) -> Iterator[tuple[Path, Path]]:
        """Each condition that only compares two paths, both ways round."""
        for condition in self.conditions:
            sides = [condition.text[a:b].strip() for a, b in condition._split("==")]
            if len(sides) == 2 and all(map(_PATH.fullmatch, sides)):
                left, right = (tuple(side.split(".")) for side in sides)
                yield from ((left, right), (right, left))


expression = functools.lru_cache(1024)(Expression)
