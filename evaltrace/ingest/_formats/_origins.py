"""Equal resources and scopes become one object, since later stages cache their work on them by identity."""

from typing import TypeVar

from evaltrace._records import Attributes, Resource, Scope

_MAX_KEPT, _MAX_LENGTH = 256, 8192
_T = TypeVar("_T")
_resources: dict[str, Resource] = {}
_scopes: dict[str, Scope] = {}


def _shared(kept: dict[str, _T], key: str, new: _T) -> _T:
    if len(key) > _MAX_LENGTH:
        return new
    if len(kept) >= _MAX_KEPT:
        kept.clear()
    return kept.setdefault(key, new)


def shared_resource(attributes: Attributes, schema_url: str = "") -> Resource:
    return _shared(_resources, f"{attributes}{schema_url}", Resource(attributes, schema_url))


def shared_scope(name: str, version: str, attributes: Attributes, schema_url: str = "") -> Scope:
    key = f"{len(name)} {name}{version!r}{attributes or ''}{schema_url}"
    return _scopes.get(key) or _shared(_scopes, key, Scope(name, version, attributes, schema_url))
