"""Large values are stored once, by their hash, and stand in events as a reference.

Users' data enters a record through `pack` and leaves it through `unpack`. Only this module knows what a
reference looks like. `stored/reading.py` fetches the values that are not at hand.
"""

import hashlib
import re
from collections.abc import Mapping

from msgspec import Raw

INLINE_BYTES = 8192
_MARK = b'{"$blob":'
_REFERENCE = re.compile(rb'\{"\$blob":"([0-9a-f]{64})"\}')


def refers(data: bytes) -> bool:
    # Several times as fast as `in`, which first tries to read the mark as a number.
    return data.find(_MARK) >= 0


def pack(data: bytes, blobs: dict[str, bytes]) -> Raw:
    """`data` itself, or a reference to it once it is put in `blobs`."""
    # A value that looks like a reference goes out of line too, so whatever looks like one is one.
    if len(data) <= INLINE_BYTES and not refers(data):
        return Raw(data)
    sha256 = hashlib.sha256(data).hexdigest()
    blobs[sha256] = data
    return Raw(b'%b"%b"}' % (_MARK, sha256.encode()))


def references(data: bytes) -> set[str]:
    return {found.decode() for found in _REFERENCE.findall(data)} if refers(data) else set()


def links(data: bytes, blobs: Mapping[str, bytes]) -> dict[str, bytes | None]:
    """The values to store along with `data`. One that is not at hand is stored already, and is None."""
    return {sha256: blobs.get(sha256) for sha256 in references(data)}


def unpack(packed: Raw | bytes, blobs: Mapping[str, bytes]) -> bytes:
    """`packed` with its references replaced. One whose value is not at hand becomes null."""
    if not refers(data := bytes(packed)):
        return data
    return _REFERENCE.sub(lambda found: blobs.get(found[1].decode(), b"null"), data)
