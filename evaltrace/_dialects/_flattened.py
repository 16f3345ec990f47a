"""Lists that an instrumentor has spread over keys such as `messages.3.tool_calls.0.name`."""

from collections.abc import Callable, Sequence
from typing import Any

from evaltrace._records import Attributes

_MAX_DEPTH = 12


def _nested(pairs: list[tuple[str, Any]]) -> Any:
    found: dict[str, Any] = {}
    for key, value in pairs:
        *path, last = key.split(".", _MAX_DEPTH)
        place = found
        for part in path:
            if not isinstance(place.get(part), dict):
                place[part] = {}
            place = place[part]
        place.setdefault(last, value)
    return found


def numbered(value: Any) -> list[dict[str, Any]]:
    """The mappings under the keys "0", "1" and so on."""
    keys = [key for key in value if key.isdecimal() and isinstance(value[key], dict)] if isinstance(value, dict) else []
    return [value[key] for key in sorted(keys, key=lambda key: (len(key), key))]


class Flattened(Sequence[Any]):
    """Puts an item together only when it is asked for, since of a long history only the end is read."""

    def __init__(self, attributes: Attributes, prefix: str, shape: Callable[[dict[str, Any]], Any]) -> None:
        self._attributes, self._shape, self._start = attributes, shape, len(prefix)
        self._keys: dict[str, list[str]] = {}
        start = self._start
        for key in attributes:
            if key.startswith(prefix):
                self._keys.setdefault(key[start : key.find(".", start)], []).append(key)
        self._order = sorted(filter(str.isdecimal, self._keys), key=lambda number: (len(number), number))

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: Any) -> Any:
        number = self._order[index]
        skip = self._start + len(number) + 1
        return self._shape(_nested([(key[skip:], self._attributes[key]) for key in self._keys[number]]))
