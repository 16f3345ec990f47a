"""Self-contained pages. Values are escaped, and the page may load nothing and run only our own scripts."""

import base64
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from evaltrace.report._path import NO_CONTENT
from evaltrace.report._prose import prose

_TEMPLATES = Path(__file__).parent / "templates"


@functools.cache
def _asset(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _script_sources() -> str:
    digests = (hashlib.sha256(_asset(path.name).encode()).digest() for path in sorted(_TEMPLATES.glob("*.js")))
    return " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests) or "'none'"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "style": lambda name: Markup(f"<style>{_asset(name)}</style>"),
        "script": lambda name: Markup(f"<script>{_asset(name)}</script>"),
        "prose_of": prose,
        "no_content": NO_CONTENT,
        "script_sources": Markup(_script_sources()),
    }
    return environment


def render(template: str, /, **values: Any) -> str:
    """A page from `templates/`, where it extends `base.html`. The values must have been through the filter."""
    return "".join(stream(template, **values))


def stream(template: str, /, **values: Any) -> Iterator[str]:
    """The same page in pieces."""
    return _environment().get_template(template).generate(**values)
