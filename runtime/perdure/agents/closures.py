"""Telling apart the tools that one factory makes, by the values that they close over."""

import contextlib
import hashlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

MOST_PARTS = 20
"""How many of a tuple's items, or of an object's attributes, are looked at."""


def captured(function: Callable[..., Any]) -> str | None:
    """A hash of the plain values that a closure holds, or None if it holds none.

    It is stored, and a closure may hold a password. So it has only 16 bits, which many guesses fit, and no
    salt, which would give away 16 more with each call. The price is that one pair of closures in 65,536
    look alike, and a change in the order of their calls goes unnoticed.
    """
    found = _plain_values(function, depth=3) if getattr(function, "__closure__", None) else None
    return hashlib.blake2b(ascii(found).encode(), digest_size=2).hexdigest() if found else None


def _plain_values(value: Any, depth: int) -> list[object]:
    if issubclass(type(value), str | int | float | Decimal | UUID | PurePath):
        return [value]
    parts: list[object] = []
    with contextlib.suppress(Exception):  # A cell that is still empty, or an object with no attributes.
        if depth and inspect.isfunction(value):
            parts.extend(cell.cell_contents for cell in value.__closure__ or ())
        elif depth and issubclass(type(value), tuple):
            parts.extend(value[:MOST_PARTS])
        elif depth > 1 and not (inspect.ismodule(value) or inspect.isclass(value)):
            # A float in an object is often a time, which would make the closure look new in each process.
            lasting = (each for each in _attributes(value) if type(each) is not float)
            parts.extend(itertools.islice(lasting, MOST_PARTS))
    return [each for part in parts for each in _plain_values(part, depth - 1)]


def _attributes(value: Any) -> Iterator[object]:
    yield from (getattr(value, name, None) for name in getattr(type(value), "__slots__", ()))
    yield from (value if type(value) is dict else vars(value)).values()
