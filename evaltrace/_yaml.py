"""YAML 1.2 as plain data, with the line of every key and item."""

import re
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from evaltrace._errors import InputError
from evaltrace._files import StrPath, read_text
from evaltrace._schema import Path, problems

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_VALUES = 200_000  # Aliases can make a small file stand for billions.

_M = TypeVar("_M", bound=BaseModel)
_QUOTED, _VALUE_ENDS = re.compile(r'"[^"\n]*"|#.*'), re.compile(r"[,\[{]|^ *- ", re.MULTILINE)
_TAG = "tag:yaml.org,2002:"
# Text pasted from a web page has these where YAML needs a space: in the indent, or after a key's colon.
_NO_BREAK_SPACE = re.compile(r"^[ -]*+(?:[\w.-]++:)?\xa0", re.MULTILINE)


class _Int(int):
    written: str


class _Float(float):
    written: str


@dataclass(frozen=True, slots=True)
class Document:
    file: str
    data: Any
    lines: dict[Path, int]

    def line(self, path: Path) -> int:
        """The line of the deepest part of `path` that the file has."""
        return next((self.lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self.lines), 1)

    def validate(self, model: type[_M], error_type: type[InputError] = InputError) -> _M:
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            (line, cause, fix), *others = sorted(set(problems(error, self.line)))
            more = "".join(f"\n{error_type(c, f, self.file, n)}" for n, c, f in others[:9])
            raise error_type(cause, fix + more, self.file, line) from None


class _Builder:
    def __init__(self, file: str, yaml: YAML) -> None:
        self.file, self.yaml = file, yaml
        self.lines: dict[Path, int] = {}
        self.values = 0

    def error(self, node: Node, cause: str, fix: str) -> InputError:
        return InputError(cause, fix, self.file, node.start_mark.line + 1)

    def build(self, node: Node, path: Path) -> Any:
        self.lines.setdefault(path, node.start_mark.line + 1)
        self.values += 1
        if len(path) > MAX_DEPTH or self.values > MAX_VALUES:
            limits = f"{MAX_DEPTH} levels and {MAX_VALUES:,} values"
            raise self.error(node, f"this passes the limit of {limits}.", "Flatten it, or use fewer aliases.")
        if not str(node.tag).startswith(_TAG) or "python" in str(node.tag):
            raise self.error(node, "YAML tags are not supported.", 'Put a value that starts with "!" in quotes.')
        if isinstance(node, ScalarNode):
            return self.scalar(node)
        if isinstance(node, MappingNode):
            return self.mapping(node, path)
        return [self.build(item, (*path, index)) for index, item in enumerate(node.value)]

    def scalar(self, node: ScalarNode) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind not in ("null", "bool", "int", "float"):
            return node.value
        try:
            value = self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError):
            return node.value
        if kind in ("int", "float"):
            value = _Int(value) if kind == "int" else _Float(value)
            value.written = node.value
        return value

    def mapping(self, node: MappingNode, path: Path) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.error(key, "a key must be plain text.", "Put it in quotes.")
            if str(key.tag) == f"{_TAG}merge":
                sources = self.build(value, (*path, "<<"))
                for source in sources if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        raise self.error(key, "`<<` takes a mapping.", "Point it at an anchored mapping.")
                    merged = source | merged
                continue
            here = (*path, key.value)
            if key.value in own:
                raise self.error(key, f'duplicate key "{key.value}".', f"Merge it with line {self.lines[here]}.")
            self.lines[here] = key.start_mark.line + 1
            own[key.value] = self.build(value, here)
        return merged | own


def parse(text: str, file: str) -> Document:
    if text.lstrip().startswith("```"):
        line = text.count("\n", 0, text.index("```")) + 1
        raise InputError("this starts with a Markdown code fence.", "Remove the ``` lines.", file, line)
    if spaced := _NO_BREAK_SPACE.search(text):
        line = text.count("\n", 0, spaced.end()) + 1
        raise InputError("this line holds a no-break space.", "Type an ordinary space.", file, line)
    # The parser takes 20 s over a megabyte of values, so too many are found without it.
    if MAX_VALUES < len(text) <= MAX_BYTES and len(_VALUE_ENDS.findall(_QUOTED.sub("", text))) > MAX_VALUES:
        raise InputError(f"this passes the limit of {MAX_VALUES:,} values.", "Split it.", file)
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(text)
    except RecursionError:
        raise InputError(f"this is nested over {MAX_DEPTH} levels deep.", "Flatten it.", file) from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        began = f" (it began on line {error.context_mark.line + 1})" if error.context_mark else ""
        fix = "Indent with spaces, close brackets and quotes, and quote values that start with > or hold a colon."
        problem = re.sub(r"\(('.+'),\)", r"\1", str(error.problem))  # The parser prints some tokens as tuples.
        raise InputError(f"not valid YAML: {problem}{began}.", fix, file, mark.line + 1) from None
    except (YAMLError, AssertionError, ValueError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise InputError("not valid YAML: it holds a character that YAML forbids.", "Remove it.", file, line) from None
    builder = _Builder(file, yaml)
    return Document(file, None if root is None else builder.build(root, ()), builder.lines)


def load(path: StrPath, *, max_bytes: int = MAX_BYTES) -> Document:
    return parse(read_text(path, max_bytes=max_bytes), str(path))
