"""Finds the stored fields that today's type would drop without a word, as after a field is renamed."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from perdure.values import notes

_MARKER = "perdure: is this field read?"


def dropped_fields(stored: bytes, what: str, store_again: Callable[[bytes], bytes]) -> list[str]:
    """`store_again` decodes JSON as today's type and encodes the result.

    A field that does not come back may still have been read: under an alias, by a validator, or as a
    default that is left out. So its value is replaced by a marker, and it is dropped if nothing notices.
    """
    if (again := store_again(stored)) == stored:
        return []
    document, dropped = msgspec.json.decode(stored), dict[str, bool]()
    for path, record, name in _absent(document, msgspec.json.decode(again), what):
        if path not in dropped:
            value, record[name] = record[name], {_MARKER: _MARKER}
            try:
                dropped[path] = _MARKER.encode() not in store_again(msgspec.json.encode(document))
            except Exception:  # A validator may raise anything at it.
                dropped[path] = False
            record[name] = value
    return [path for path, lost in dropped.items() if lost]


def _absent(before: Any, after: Any, path: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    """The path, holder and name of each field of `before` that `after` lacks. Items share one path."""
    before, after = notes.unwrapped(before), notes.unwrapped(after)
    if isinstance(before, dict) and isinstance(after, dict):
        for name, value in before.items():
            if name in after:
                yield from _absent(value, after[name], f"{path}.{name}")
            else:
                yield f"{path}.{name}", before, name
    elif isinstance(before, list) and isinstance(after, list):
        for pair in zip(before, after, strict=False):
            yield from _absent(*pair, f"{path}[]")
