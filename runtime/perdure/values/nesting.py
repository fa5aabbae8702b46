"""Whether a value nests too deeply to be read back: from its type if that tells, or else from its JSON."""

from typing import Any

import msgspec
from msgspec import inspect as types

from perdure.bounds import MAX_NESTING

_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'[]{}"'))
_SHALLOW = 16


def is_shallow(type_: Any) -> bool:
    """Whether no value that fits the type can nest deeply. `Any` can, and so can a type that holds itself."""
    try:
        level = [types.type_info(type_)]
    except (TypeError, NameError, msgspec.MsgspecError):
        return False
    for _ in range(_SHALLOW):
        if any(isinstance(each, types.AnyType | types.RawType | types.CustomType) for each in level):
            return False
        level = list({id(part): part for each in level for part in _parts(each)}.values())
    return not level


def _parts(info: types.Type) -> list[types.Type]:
    single = [getattr(info, name) for name in ("type", "item_type", "value_type") if hasattr(info, name)]
    fields = [field.type for field in getattr(info, "fields", ())]
    return [*single, *fields, *getattr(info, "item_types", ()), *getattr(info, "types", ())]


def too_deep(data: bytes) -> bool:
    if data.find(b"\\") >= 0:  # One byte is found many times faster than two.
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    skeleton = data.translate(_BRACKETS, _ALL_BUT_BRACKETS_AND_QUOTES).replace(b'""', b"")
    brackets, depth = b"".join(skeleton.split(b'"')[::2]), 0
    while len(brackets) > 2 * (MAX_NESTING - depth):
        if depth == MAX_NESTING:
            return True
        brackets, depth = brackets.replace(b"[]", b""), depth + 1
    return False
