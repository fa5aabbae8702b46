"""Taking notes on a value as it is stored, and applying them to the value that is read back."""

import functools
import sys
from collections.abc import Callable, Container, Iterable, Mapping
from datetime import datetime, time
from typing import Any

import msgspec

from perdure.errors import InvalidValue
from perdure.values import annotations, encoding, models, records
from perdure.values.digest import key_text
from perdure.values.notes import NONE, Note

_TIMES = (datetime, time)
_JSON = records.SCALARS | {list, dict, tuple, set, frozenset, encoding.Number}


def may_need_notes(annotation: Any) -> bool:
    """Whether values of a type can hold more than their JSON says."""
    return any(
        each in _TIMES
        or models.is_own_type(annotations.class_of(each))
        or any(map(models.is_own_metadata, annotations.metadata(each)))
        or (annotations.is_union(each) and not _is_clear(each))
        for each in annotations.within(annotation, into_models=False)
    )


def _is_clear(union: Any) -> bool:
    """Whether JSON tells its members apart. msgspec takes no other union."""
    try:
        msgspec.json.Decoder(union)
    except (TypeError, NameError):
        return False
    return True


def _is_bytes(value: object) -> bool:
    return isinstance(value, bytes | bytearray)


def take(
    value: Any, named: Container[type] | None = None, in_base64: Callable[[Any], bool] = _is_bytes
) -> Note:
    """Its zones, its unset fields and the classes that are `named`. With None, all that a reader may need."""
    cls = value.__class__
    if cls in records.SCALARS:
        return NONE
    if model := models.is_model(value):
        converted = named is None and _holds_bytes(cls) and encoding.needs_base64(value)
        in_base64 = encoding.is_binary if converted else lambda _: False
        if value.__pydantic_root_model__:
            return take(value.root, named, in_base64)
    found: dict[str, Any] = {}
    if cls not in _JSON and (named is None or cls in named or models.output_only_keys(cls)):
        found["type"] = cls.__name__
    if model:
        given = value.__pydantic_fields_set__
        if unset := [key for name, key in (records.keys(cls) or {}).items() if name not in given]:
            found["unset"] = unset
    elif zone := _zone(value):
        found["zone"] = zone
    elif named is None and in_base64(value):
        found["binary"] = True
    elif isinstance(value, dict) and (zones := {key_text(k): z for k in value if (z := _zone(k))}):
        found["key_zones"] = zones
    for key, item in _parts(value, named is None):
        if item.__class__ not in records.SCALARS and (note := take(item, named, in_base64)) is not NONE:
            found.setdefault("parts", {})[key] = note
    return Note(**found) if found else NONE


def apply(value: Any, note: Note) -> Any:
    """`value`, which has just been decoded, with its zones and unset fields. It may be changed in place."""
    if note is NONE or value.__class__ in records.SCALARS:
        return value
    if isinstance(value, _TIMES):
        return _in_zone(value, note.zone)
    if models.is_root_model(value):
        records.assign(value, "root", apply(value.root, note))
    elif (keys := records.keys(value.__class__)) is not None:
        for name, key in keys.items() if note.parts else ():
            if part := note.parts.get(key) or note.parts.get(name):
                records.assign(value, name, apply(getattr(value, name, None), part))
        if note.unset and models.is_model(value):
            value.__pydantic_fields_set__.difference_update([n for n, k in keys.items() if k in note.unset])
    elif isinstance(value, dict):
        items = [(key_text(key), key, item) for key, item in value.items()]
        value.clear()
        for text, key, item in items:
            zone = note.key_zones.get(text, "") if isinstance(key, _TIMES) else ""
            value[_in_zone(key, zone)] = apply(item, note.parts.get(text, NONE))
    elif isinstance(value, (*records.SEQUENCES, set, frozenset)) and note.parts:
        by_member = next(iter(note.parts)).startswith("=")
        places = map(_member_key, value) if by_member else map(str, range(len(value)))
        parts = [note.parts.get(place, NONE) for place in places]
        return records.like(value, list(map(apply, value, parts)))
    return value


def _member_key(member: object) -> str:
    """A set has no positions, so its members are known by their JSON."""
    return "=" + key_text(member)


def _parts(value: Any, thorough: bool) -> Iterable[tuple[str, Any]]:
    """What is inside a value. Scalars may be left out."""
    if (keys := records.keys(value.__class__) if thorough else _telling_keys(value.__class__)) is not None:
        return [(key, getattr(value, name, None)) for name, key in keys.items()]
    if isinstance(value, records.SEQUENCES):
        return [(str(at), item) for at, item in enumerate(value) if item.__class__ not in records.SCALARS]
    if isinstance(value, Mapping):
        return [(key_text(k), item) for k, item in value.items() if item.__class__ not in records.SCALARS]
    if isinstance(value, set | frozenset):
        return [(_member_key(item), item) for item in value if item.__class__ not in records.SCALARS]
    return ()


@functools.lru_cache(1024)
def _telling_keys(cls: Any) -> dict[str, str] | None:
    """The keys of the fields that may need notes, so that a state's other fields are never walked."""
    if (keys := records.keys(cls)) is None:
        return None
    try:
        declared = {name: field.annotation for name, field in models.declared_fields(cls).items()} or {
            field.name: field.annotation for field in annotations.fields_of(cls) or ()
        }
    except NameError:
        return keys
    if getattr(cls, "__parameters__", None):  # The types of its fields depend on where it is used.
        return keys
    return {name: key for name, key in keys.items() if may_need_notes(declared[name])}


@functools.lru_cache(1024)
def _holds_bytes(cls: Any) -> bool:
    return any(each is bytes for each in annotations.within(cls))


def _zone(value: object) -> str:
    if not isinstance(value, _TIMES) or not (zoneinfo := sys.modules.get("zoneinfo")):
        return ""
    return (value.tzinfo.key or "") if isinstance(value.tzinfo, zoneinfo.ZoneInfo) else ""


def _in_zone(moment: Any, zone: str) -> Any:
    """The same instant in its zone. If the zone's rules have changed since, it keeps its stored offset."""
    if not zone:
        return moment
    import zoneinfo

    try:
        rules = zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidValue(f"the time zone {zone!r} is not known here. Install the tzdata package") from None
    readings = (moment.replace(tzinfo=rules, fold=fold) for fold in (0, 1))
    return next((each for each in readings if each.utcoffset() == moment.utcoffset()), moment)
