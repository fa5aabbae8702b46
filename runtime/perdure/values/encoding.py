"""Writing a value as JSON by what it is, whatever type is declared for it."""

import base64
import contextlib
import copy
import sys
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Raw

from perdure.values import models, records
from perdure.values.bounded import Writer

DUMP: dict[str, Any] = {"by_alias": True, "round_trip": True, "warnings": False}


class Number(float):
    """A JSON number that remembers its digits, in case they turn out to be a `Decimal`'s."""

    text: str

    @staticmethod
    def read(text: str) -> float:
        """A float, and a `Number` only if a float would be written otherwise."""
        if repr(plain := float(text)) == text:
            return plain
        number = Number(text)
        number.text = text
        return number


read_keeping_digits = msgspec.json.Decoder(float_hook=Number.read).decode


def hook(value: Any) -> Any:
    """What to write for a value that msgspec does not know."""
    if models.is_model(value):
        try:
            return Raw(dumped(value.model_dump_json, value))
        except ValueError:
            return Raw(dumped((copied := _with_base64(value)).model_dump_json, copied))
    if isinstance(value, Number):
        return Raw(value.text)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):  # A subclass, such as the `text` of a LangChain message.
        return str.__str__(value)
    if isinstance(value, deque):
        return list(value)
    if (scalar := from_numpy(value)) is not value:
        return scalar
    if models.is_own_type(type(value)) and not models.is_secret(value):
        return sys.modules["pydantic"].TypeAdapter(type(value)).dump_python(value, mode="json")
    raise TypeError(f"its type, {type(value).__name__}, has no JSON form")


def from_numpy(value: Any) -> Any:
    """A numpy scalar as Python's own number, bool or str. Any other value stays as it is."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biufU":
        return scalar if type(scalar := value.item()) in records.SCALARS else value
    return value


def dumped(dump: Callable[..., Any], value: object, *arguments: object) -> Any:
    """What pydantic's `dump` makes of `value`. It cannot stop at a size, so the value is measured first."""
    with contextlib.suppress(TypeError, ValueError):  # Those are for pydantic to judge.
        _contents.write(value)
    try:
        return dump(*arguments, **DUMP)
    except ValueError:
        if "numpy" not in sys.modules:
            raise
        return dump(*arguments, **DUMP, fallback=hook)


def needs_base64(model: Any) -> bool:
    """pydantic writes bytes as text unless a model says otherwise, and so fails on most of them."""
    try:
        dumped(model.model_dump_json, model)
    except ValueError:
        return True
    return False


def is_binary(value: object) -> bool:
    """Whether it is bytes that are not text."""
    return isinstance(value, bytes) and value.decode(errors="ignore").encode() != value


def _with_base64(value: Any) -> Any:
    """A copy whose binary bytes are in base64."""
    if is_binary(value):
        return base64.b64encode(value)
    if isinstance(value, Mapping):
        return {key: _with_base64(item) for key, item in value.items()}
    if isinstance(value, records.SEQUENCES):
        return records.like(value, [_with_base64(item) for item in value])
    if (names := records.keys(value.__class__)) is None or (
        models.is_model(value) and not needs_base64(value)
    ):
        return value
    copied = copy.copy(value)
    for name in names:
        records.assign(copied, name, _with_base64(getattr(value, name, None)))
    return copied


def _content(value: Any) -> object:
    if models.is_model(value):
        return value.__dict__, value.__pydantic_extra__
    return list(value) if isinstance(value, deque) else None


_contents = Writer(_content)
write = Writer(hook).write
