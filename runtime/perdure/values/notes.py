"""What JSON has no place for is stored beside it: a time's zone, a model's unset fields, a record's class.

A value with such notes is stored as `{"$perdure": notes, "value": json}`. This is part of the format.
Whoever reads a stored value without its type calls `read`, and so never meets the notes.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

START = b'{"$perdure":'
_DOLLAR = ord("$")
"""One byte is found many times as fast as several."""


class Note(msgspec.Struct, omit_defaults=True):
    """About one value. Its `parts` are about those inside it, by their keys or positions in the JSON."""

    type: str = ""
    """The name of its class, where the JSON may fit several."""
    zone: str = ""
    unset: list[str] = []
    binary: bool = False
    """Whether it is bytes in base64, which a model would read as text."""
    key_zones: dict[str, str] = {}
    parts: dict[str, "Note"] = {}

    def all(self) -> Iterator["Note"]:
        yield self
        for part in self.parts.values():
            yield from part.all()


NONE = Note()


class _Noted(msgspec.Struct):
    note: Note = msgspec.field(name="$perdure")
    value: Raw


_open = msgspec.json.Decoder(_Noted).decode
_encode = msgspec.json.Encoder().encode


def attach(data: bytes, note: Note) -> bytes:
    # A value that looks as if it had notes is wrapped too, so whatever looks wrapped is.
    if note is NONE and (_DOLLAR not in data or data.find(START) < 0):
        return data
    return _encode(_Noted(note, Raw(data)))


def detach(stored: bytes) -> tuple[bytes, Note]:
    if not stored.startswith(START):
        return stored, NONE
    noted = _open(stored)
    return bytes(noted.value), noted.note


def read(stored: bytes | Raw) -> Any:
    """As plain data, a stored value or any JSON that holds some."""
    data = msgspec.json.decode(stored)
    return _bare(data) if bytes(stored).find(START) >= 0 else data


def text(stored: bytes | Raw) -> str:
    """The same as JSON."""
    return (_encode(read(stored)) if START in bytes(stored) else bytes(stored)).decode()


def unwrapped(data: Any) -> Any:
    """Of decoded JSON that is a value with notes, the value."""
    return data["value"] if isinstance(data, dict) and list(data) == ["$perdure", "value"] else data


def _bare(data: Any) -> Any:
    if (value := unwrapped(data)) is not data:
        return value
    if isinstance(data, dict):
        return {key: _bare(item) for key, item in data.items()}
    return [_bare(item) for item in data] if isinstance(data, list) else data


def carried(original: bytes, edited: bytes) -> bytes:
    """`edited`, with the notes of the `original` on whatever a person or a migration left as it was."""
    (old, old_note), (new, new_note) = detach(original), detach(edited)
    if old_note is NONE:
        return edited
    before, by_json = msgspec.json.decode(old), dict[bytes, Note]()
    _index(before, old_note, by_json)
    return attach(new, _carried(before, old_note, msgspec.json.decode(new), new_note, by_json))


def parts_of(data: Any) -> dict[str, Any]:
    """What is inside plain data, by the keys that notes use."""
    if isinstance(data, list):
        return {str(index): item for index, item in enumerate(data)}
    return data if isinstance(data, dict) else {}


def _index(data: Any, note: Note, by_json: dict[bytes, Note]) -> None:
    """Notes by the JSON that they are about, to find those of a value that has been moved."""
    if by_json.setdefault(key := _encode(data), note) != note:
        by_json[key] = NONE
    for key_, item in parts_of(data).items() if note.parts else ():
        if key_ in note.parts:
            _index(item, note.parts[key_], by_json)


def _carried(old: Any, note: Note, new: Any, own: Note, by_json: dict[bytes, Note]) -> Note:
    if own.type or own.zone:  # It was given as an object, which speaks for itself.
        return own
    if own is NONE and (same := note if old == new else by_json.get(_encode(new))):
        return same
    before, after = parts_of(old), parts_of(new)
    parts = {
        key: _carried(
            before.get(key, ...), note.parts.get(key, NONE), item, own.parts.get(key, NONE), by_json
        )
        for key, item in after.items()
    }
    found = Note(
        type=note.type if isinstance(new, dict) and before.keys() <= after.keys() else "",
        unset=[key for key in note.unset if key in after and after[key] == before.get(key)],
        key_zones=note.key_zones | own.key_zones,
        parts={key: part for key, part in parts.items() if part is not NONE},
    )
    return NONE if found == NONE else found
