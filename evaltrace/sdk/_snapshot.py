"""A value as JSON text, taken at once and in bounded time, without running the value's own code."""

import collections
import contextlib
import dataclasses
import ipaddress
import itertools
import numbers
import pathlib
import re
import threading
import types
from typing import Any

import msgspec

MAX_BYTES = 1 << 20
_BUFFER_SIZES = (8 << 10, 96 << 10, MAX_BYTES)
_MAX_VALUES, _MAX_DEPTH, _MAX_ASIDE = 20_000, 32, 64
_NAMELESS = frozenset((str, int, float, bool, dict, list, type(None)))
_HANDLE = re.compile(r' at 0x[0-9a-f]++>"')
_PRINTABLE = (pathlib.PurePath, ipaddress.IPv4Address, ipaddress.IPv6Address, range, complex)


class _Aside(threading.local):
    """Keyed values that a snapshot leaves out. They are never exported, but may be secrets to remove elsewhere."""

    found: list[dict[str, Any]] | None = None


_aside = _Aside()


def _set_aside(values: Any) -> None:
    found = _aside.found = _aside.found or []
    if len(found) < _MAX_ASIDE and type(values) is dict:
        items = itertools.islice(values.items(), _MAX_ASIDE)
        found.append(
            {k: v for k, v in items if type(k) is str and (type(v) is int or (type(v) is str and len(v) <= 1000))}
        )


def take_aside() -> list[dict[str, Any]] | None:
    """What this thread's snapshots have set aside since it last asked."""
    if found := _aside.found:
        _aside.found = None
    return found


def _with_names(value: Any, depth: int = 0) -> Any:
    """The encoder would write a named tuple as a list, without the keys that mark a value as secret.

    Only the usual places are looked at, since looking everywhere would cost more than the encoding.
    """
    kind = type(value)
    if kind is list or kind is tuple:
        if value and _is_named(type(value[0])) and len(value) <= _MAX_VALUES and depth < 3:
            return [_with_names(item, depth + 1) for item in value]
    elif kind is dict:
        if depth == 0 and len(value) <= _MAX_ASIDE:
            for one in value.values():
                if type(one[0] if type(one) is list and one else one) not in _NAMELESS:
                    return {key: _with_names(item, 1) for key, item in value.items()}
    elif depth < 3 and _is_named(kind):
        return {key: _with_names(item, depth + 1) for key, item in zip(kind._fields, value, strict=True)}
    return value


def _is_named(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _model_fields(model: Any) -> Any:
    if getattr(type(model), "__pydantic_root_model__", False):
        return model.root
    fields, shown = type(model).__pydantic_fields__, {}
    for name, item in vars(model).items():
        if (field := fields.get(name)) and not field.exclude:
            shown[name] = _with_names(item)
        if field and (field.exclude or field.alias):
            _set_aside({name: item, field.alias or name: item})
    return shown | (model.__pydantic_extra__ or {})


def _state_or_address(value: Any) -> Any:
    with contextlib.suppress(AttributeError):
        state = object.__getattribute__(value, "__dict__")
        # With nothing private it is plain data. Anything else is a handle, such as a client or a connection.
        if type(state) is dict and 0 < len(state) <= _MAX_ASIDE and not any(str(key)[:1] == "_" for key in state):
            return state
        _set_aside(state)
    # No repr: it can raise, take seconds or run a query. The address tells two such objects apart.
    return f"<{type(value).__qualname__} at {id(value):#x}>"


def _plainer(value: Any) -> Any:
    """One step towards JSON, for the types that the encoder does not know."""
    kind = type(value)
    if hasattr(kind, "__pydantic_fields__"):
        return _model_fields(value)
    if issubclass(kind, str):
        return str.__str__(value)
    if issubclass(kind, numbers.Real):
        return int(value) if issubclass(kind, numbers.Integral) else float(value)
    if issubclass(kind, collections.UserDict | collections.UserList | collections.UserString):
        return value.data
    if kind in (collections.deque, collections.ChainMap, types.MappingProxyType) and len(value) <= _MAX_VALUES:
        return list(value) if kind is collections.deque else dict(value)
    if issubclass(kind, _PRINTABLE) or kind.__module__ == "pydantic.networks":
        return str(value)
    return _state_or_address(value)


_encode_into = msgspec.json.Encoder(enc_hook=_plainer).encode_into


def _encoded(value: Any) -> str | None:
    for size in _BUFFER_SIZES:
        buffer = bytearray(size)
        # A buffer that is being viewed cannot grow, so the encoder stops when it is full, however much is left.
        _view = memoryview(buffer)
        try:
            _encode_into(value, buffer)
        except BufferError:
            continue
        return buffer.decode()
    return None


class _TooLarge(Exception):
    pass


class _Mender:
    """The slow way, for a value with a cycle, an odd key or broken text somewhere in it."""

    def __init__(self) -> None:
        self._values = itertools.count()
        self._enclosing: set[int] = set()
        self._characters = 0

    def mended(self, value: Any) -> Any:
        if isinstance(value, str):
            self._characters += len(value)
        if next(self._values) > _MAX_VALUES or self._characters > MAX_BYTES or len(self._enclosing) > _MAX_DEPTH:
            raise _TooLarge
        if isinstance(value, str):
            return str.encode(value, errors="backslashreplace").decode()
        if id(value) in self._enclosing:
            return "<cycle>"
        self._enclosing.add(id(value))
        try:
            return self._inside(value)
        except _TooLarge:
            raise
        except Exception:
            return f"<{type(value).__qualname__}>"
        finally:
            self._enclosing.discard(id(value))

    def _inside(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {str(self.mended(key)): self.mended(item) for key, item in dict.items(value)}
        if isinstance(value, list | tuple | set | frozenset):
            return [self.mended(item) for item in value]
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: self.mended(getattr(value, field.name)) for field in dataclasses.fields(value)}
        try:
            text = _encoded(value)
        except Exception:
            if (plainer := _plainer(value)) is value:
                raise
            return self.mended(plainer)
        self._characters += len(text) if text else MAX_BYTES
        if self._characters > MAX_BYTES or text is None:
            raise _TooLarge
        return msgspec.json.decode(text)


def is_whole(text: str) -> bool:
    """False if it holds an object that was recorded by its address, which says nothing of its value."""
    return not _HANDLE.search(text)


def snapshot(value: Any) -> str | None:
    """Text is kept as it is. None: the value is over the limit."""
    if type(value) is str:
        return value if len(value) <= MAX_BYTES else None
    try:
        text = _encoded(value := _with_names(value))
    except Exception:
        try:
            text = _encoded(_Mender().mended(value))
        except Exception:
            text = None
    if text is None and type(value) is dict:
        for part in (value, *itertools.islice(value.values(), _MAX_ASIDE)):
            _set_aside(part)
    return text
