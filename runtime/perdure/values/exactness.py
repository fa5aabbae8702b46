"""Finds the field to blame when a value cannot be stored exactly. Only such values pay for these walks."""

import math
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from perdure.bounds import MAX_NESTING
from perdure.values import encoding, models
from perdure.values.attachments import is_attachment
from perdure.values.records import SEQUENCES, fields

_RICH = (bytes, bytearray, memoryview, datetime, date, time, timedelta, Decimal, UUID)


def flaw(value: object, path: str, depth: int = 0, *, in_model: bool = False) -> str | None:
    """What in `value` no JSON can hold. In a model that pydantic can write, any class has a JSON form."""
    always_fits = value is None or type(value) is bool or (type(value) is str and value.isascii())
    if always_fits or depth > MAX_NESTING:
        return None
    value = encoding.from_numpy(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f"{path} is {value}, which JSON cannot hold. Use None or a string."
    if models.is_secret(value) and not in_model:
        return f"{path} is a secret, and would be stored as asterisks. Keep it in deps, or unwrap it."
    parts = _parts(value, path)
    try:
        if models.is_model(value):
            in_model = in_model or _is_writable(value)
        elif isinstance(value, Mapping) and not in_model:
            if len(msgspec.json.decode(encoding.write(dict.fromkeys(value)))) < len(value):
                return f"{path} has keys that become the same string. Use keys of one type."
        elif parts is None and not in_model:
            encoding.write(value)
    except UnicodeError:
        return f"{path} holds a lone surrogate, which is not text. Replace it, or use bytes."
    except (TypeError, ValueError, OverflowError) as error:
        return f"{path} cannot be stored: {error}. Convert it to plain data."
    for where, part in parts or ():
        if found := flaw(part, where, depth + 1, in_model=in_model):
            return found
    return None


def _is_writable(model: object) -> bool:
    try:
        return b'"**********"' not in encoding.write(model)
    except (TypeError, ValueError):
        return False


def loss(before: Any, after: Any, path: str) -> str | None:
    """How `after` means something else than `before`. A tuple may become a list, and a record a dict."""
    if before == after:
        return None
    if isinstance(before, datetime) and isinstance(after, datetime) and _wall(before) == _wall(after):
        return None  # In an hour that a zone repeats, a time equals no time of another tzinfo.
    if type(after) is dict and is_attachment(before):
        return None
    old, new = fields(before), fields(after)
    if old is not None and not isinstance(before, Mapping) and type(after) in (dict, list):
        try:
            return loss(msgspec.to_builtins(before, builtin_types=_RICH, enc_hook=_untyped), after, path)
        except TypeError as error:
            return f"{path} would come back as a dict, in which {error}. Declare its type, or convert it."
    # A validator may narrow a record to a subclass, as pydantic-ai does with an image.
    narrowed = isinstance(after, type(before)) and (old or {}).keys() == (new or {}).keys()
    alike = type(before) is type(after) or narrowed or isinstance(before, Mapping)
    if old is not None and new is not None and alike:
        if lost := [key for key in old if key not in new]:
            return flaw(before, path) or _changed(f"The key {lost[0]!r} of {path}", lost[0], str(lost[0]))
        pairs = [(item, new[key], _child(before, path, key)) for key, item in old.items()]
    elif isinstance(before, SEQUENCES) and isinstance(after, SEQUENCES) and len(before) == len(after):
        pairs = [(*pair, f"{path}[{index}]") for index, pair in enumerate(zip(before, after, strict=True))]
    else:
        return flaw(before, path) or _changed(path, before, after)
    for pair in pairs:
        if found := loss(*pair):
            return found
    return None


def stray_attribute(before: object, after: object) -> str | None:
    """One that was set on a dataclass, which takes any, and that has not come back."""
    lost = [name for name in getattr(before, "__dict__", ()) if not hasattr(type(before), name)]
    return next((name for name in lost if not hasattr(after, name)), None) if lost else None


def _wall(moment: datetime) -> tuple[datetime, timedelta | None]:
    return moment.replace(tzinfo=None), moment.utcoffset()


def _untyped(value: Any) -> object:
    if models.is_model(value):
        return value.model_dump(**encoding.DUMP)
    if (scalar := encoding.from_numpy(value)) is not value:
        return scalar
    raise TypeError(f"its {type(value).__name__} would be plain data")


def _parts(value: object, path: str) -> Iterable[tuple[str, object]] | None:
    if (items := fields(value)) is not None:
        return ((_child(value, path, key), item) for key, item in items.items())
    if isinstance(value, (*SEQUENCES, set, frozenset)):
        return ((f"{path}[{index}]", item) for index, item in enumerate(value))
    return None


def _child(parent: object, path: str, key: object) -> str:
    return f"{path}[{key!r}]" if isinstance(parent, Mapping) else f"{path}.{key}"


def _changed(path: str, before: object, after: object) -> str:
    if type(before) is type(after):
        return (
            f"{path} is {before!r:.60}, and would come back as {after!r:.60}. If a validator changes it"
            " each time, or the field is left out when it is written, change that."
        )
    return (
        f"{path} is of type {type(before).__name__}, and would come back as a different"
        f" {type(after).__name__}. Declare its type, or convert it."
    )
