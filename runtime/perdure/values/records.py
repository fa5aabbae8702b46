"""Looking inside values: the fields of a record of any kind, and their names in JSON."""

import dataclasses
import functools
from collections import deque
from collections.abc import Mapping
from typing import Any

import msgspec

from perdure.values import models

SCALARS = frozenset({str, int, float, bool, type(None)})
SEQUENCES = (list, tuple, deque)


def fields(value: object) -> Mapping[Any, object] | None:
    """The fields of a record, or the items of a mapping."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return dict(value) if models.is_model(value) else None


@functools.lru_cache(1024)
def keys(cls: Any) -> dict[str, str] | None:
    """The key that each field of a record class is written under."""
    if issubclass(cls, msgspec.Struct):
        return dict(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))
    if declared := models.declared_fields(cls):
        return {name: field.serialization_alias or name for name, field in declared.items()}
    if dataclasses.is_dataclass(cls):
        return {field.name: field.name for field in dataclasses.fields(cls)}
    return {} if models.is_model_type(cls) else None


def assign(record: Any, name: str, value: object) -> None:
    """Set a field, even of a frozen record, and run none of its code."""
    if isinstance(record, msgspec.Struct):
        msgspec.structs.force_setattr(record, name, value)
    else:
        object.__setattr__(record, name, value)


def like(sequence: Any, items: list[Any]) -> Any:
    """A list, tuple, deque or set of the same class, with other items."""
    return getattr(sequence, "_make", type(sequence))(items)
