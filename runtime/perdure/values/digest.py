"""A hash that is the same for equal values, in every process and every release. It is part of the format.

Calls are matched by it across restarts and deploys. So it ignores the order of keys, fields and
sets, and any field that has its default: a record can gain such a field and still be the same.

`digest` sees neither the name of a time's zone nor which of a model's fields were set, since the first
release kept neither. `details` sees those, and an `Identity` has both.
"""

import dataclasses
import functools
import hashlib
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from typing import Any, NamedTuple

import msgspec

from perdure.values import encoding, models, records

_encode = msgspec.json.Encoder(order="deterministic").encode


def digest(value: object) -> str:
    return hashlib.blake2b(_encode(_canonical(value)), digest_size=16).hexdigest()


def digest_of_fields(record: object) -> str:
    """The same for a record as for a dict of its fields, so that its class can be renamed."""
    return digest({name: item for name, item in _canonical(record).items() if name != "$"})


class Identity(NamedTuple):
    """What an operation is known by."""

    digest: str
    released: str
    """What the first release would have recorded for it."""

    @classmethod
    def of(cls, released: str, details: str | None) -> "Identity":
        # A value that could have details never keeps the released digest, even if it has none.
        # So a record under that digest is the release's own, and not that of a similar call.
        return cls(released if details is None else digest([released, details]), released)


def details(value: object) -> str | None:
    """A hash of its zones and set fields. None if it has no model, and no time with a zone or an offset."""
    found = list(_details(value, ()))
    return digest(sorted(each for each in found if each[1])) if found else None


def _details(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, datetime | time):
        if value.tzinfo:
            yield path, getattr(value.tzinfo, "key", None) or ""
        return
    parts: Any = ()
    if isinstance(value, records.SEQUENCES):
        parts = enumerate(value)
    elif isinstance(value, set | frozenset):
        parts = zip(value, value, strict=True)
    elif (fields := records.fields(value)) is not None:
        parts = fields.items()
        if models.is_model(value):
            # The fields that differ from their defaults are in the digest, and are as a rule the set ones.
            changed = without_defaults(fields, _defaults(value.__class__))
            yield path, " ".join(sorted(value.model_fields_set ^ changed.keys()))
    for key, item in parts:
        for each in (item,) if key is item else (key, item):
            if type(each) not in records.SCALARS:
                yield from _details(each, (*path, key_text(key)))


def without_defaults(fields: Mapping[str, object], defaults: Mapping[str, object]) -> dict[str, object]:
    return {
        name: value
        for name, value in fields.items()
        if not (name in defaults and type(value) is type(defaults[name]) and value == defaults[name])
    }


def _canonical(value: Any) -> Any:
    if type(value) in records.SCALARS:
        return value
    if isinstance(value, (list, tuple)):
        return [_canonical(item) for item in value]
    if type(value) is dict or isinstance(value, Mapping):
        return {key_text(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_canonical, value), key=_encode)
    if (fields := records.fields(value)) is None:
        return msgspec.to_builtins(value, enc_hook=_jsonable, str_keys=True)
    try:
        record = _canonical(without_defaults(fields, _defaults(value.__class__)))
    except (TypeError, ValueError):  # A field that only its own model can serialise.
        record = msgspec.json.decode(encoding.write(value))
    return {"$": type(value).__name__, **record}  # Two members of a union may differ in nothing else.


def _jsonable(value: object) -> Any:
    if isinstance(value, float):  # A subclass.
        return float(value)
    if (scalar := encoding.from_numpy(value)) is not value:
        return scalar
    core = sys.modules.get("pydantic_core")
    return core.to_jsonable_python(value, fallback=encoding.hook) if core else encoding.hook(value)


def key_text(key: object) -> str:
    """A mapping's key, or a set's member, as a string."""
    canonical = key if type(key) is str else _canonical(key)
    return canonical if isinstance(canonical, str) else _encode(canonical).decode()


@functools.lru_cache(1024)
def _defaults(type_: Any) -> dict[str, object]:
    if issubclass(type_, msgspec.Struct):
        fields: Any = {field.name: field for field in msgspec.structs.fields(type_)}
    elif dataclasses.is_dataclass(type_):
        fields = {field.name: field for field in dataclasses.fields(type_)}
    else:
        fields = type_.model_fields
    return {
        name: field.default_factory() if field.default_factory in (list, dict, set) else field.default
        for name, field in fields.items()
    }
