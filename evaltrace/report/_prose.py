"""An agent's Markdown as a tree of known tags and text. No HTML is taken from it, so none can be smuggled in."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from rich.text import Text

from evaltrace._content import parse

Prose = str | dict[str, Any]  # Text, or {"tag": ..., "children": [...]}. A numbered list also has "start".

_MARKS = re.compile(r"[*_`#|>]|^\s*(?:[-+]|\d+[.)])\s", re.MULTILINE)
_TAGS = frozenset(["p", "ul", "ol", "li", "strong", "em", "blockquote", "table", "thead", "tbody", "tr", "th", "td"])
_STYLES = {"strong": "bold", "th": "bold", "em": "italic", "code": "cyan"}
_MAX_DEPTH = 16  # The parser drops what lies deeper than 20.
_MAX_LENGTH = 50_000


@functools.cache
def _parser() -> MarkdownIt:
    # A link would hide its address. Entities and escapes would spell text that the filter never saw.
    return MarkdownIt("zero").enable(["backticks", "blockquote", "emphasis", "fence", "heading", "list", "table"])


def _nodes(parent: SyntaxTreeNode) -> Iterator[Prose]:
    for node in parent.children:
        if node.type in ("fence", "code_inline"):
            yield {"tag": "pre" if node.type == "fence" else "code", "children": [node.content]}
        elif node.type == "heading":  # It must not pass for a heading of the page.
            yield {"tag": "p", "children": [{"tag": "strong", "children": list(_nodes(node))}]}
        elif node.tag in _TAGS:
            start = {"start": int(node.attrs.get("start", 1))} if node.tag == "ol" else {}
            yield {"tag": node.tag, "children": list(_nodes(node))} | start
        else:
            yield from _nodes(node) if node.children else [node.content]


def prose(text: str) -> list[Prose]:
    """`text` has been through the filter. It is left as it is where drawing it could lose some."""
    if text.startswith(("{", "[")) and isinstance(parse(text), dict | list):
        return [{"tag": "pre", "children": [text]}]
    if len(text) <= _MAX_LENGTH and _MARKS.search(text):
        tokens = _parser().parse(text)
        if all(one.level < _MAX_DEPTH for token in tokens for one in (token, *(token.children or ()))):
            return list(_nodes(SyntaxTreeNode(tokens)))
    return [{"tag": "p", "children": [text]}]


def _item(marker: str, item: Prose) -> Text:
    lines = for_terminal([item]).split("\n")
    return Text.assemble(marker, Text("\n" + " " * len(marker)).join(lines))


def for_terminal(nodes: Sequence[Prose], joint: str = "\n") -> Text:
    parts = []
    for node in nodes:
        if isinstance(node, str):
            parts.append(Text(node))
        elif (tag := node["tag"]) in ("ul", "ol"):
            items = enumerate(node["children"], node.get("start", 1))
            parts += [_item(f"{number}. " if tag == "ol" else "- ", item) for number, item in items]
        else:
            inner = " | " if tag == "tr" else "" if tag in ("p", "td", *_STYLES) else "\n"
            parts.append(for_terminal(node["children"], inner))
            parts[-1].stylize(_STYLES.get(tag, ""))
    return Text(joint).join(parts)
