"""Writing JSON with a bound on the memory that it takes.

A value can be far larger as JSON than in memory, since one object may appear in it many times.
msgspec and pydantic both kill the process when they cannot allocate, so neither is left to try.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from perdure.bounds import MAX_VALUE_BYTES

_SLACK = 256


class TooLarge(Exception):
    """The JSON would be over MAX_VALUE_BYTES."""


class Writer:
    """Encodes into a buffer that cannot grow, and starts again with a larger one if that fills."""

    def __init__(self, enc_hook: Callable[[Any], Any]) -> None:
        self._encode_into = msgspec.json.Encoder(enc_hook=enc_hook).encode_into
        self._last_size = 0

    def write(self, value: object) -> bytes:
        # A power of two. Were each buffer a little larger than the last, malloc would map new pages for it.
        size = min(1 << (self._last_size + _SLACK).bit_length(), MAX_VALUE_BYTES + _SLACK)
        while True:
            buffer = bytearray(size)
            _pinned = memoryview(buffer)  # A bytearray cannot be resized while it has a view.
            try:
                self._encode_into(value, buffer)
            except BufferError:
                if size > MAX_VALUE_BYTES:
                    raise TooLarge from None
                size = min(4 * size, MAX_VALUE_BYTES + _SLACK)
            else:
                self._last_size = len(buffer)
                if self._last_size > MAX_VALUE_BYTES:
                    raise TooLarge
                return bytes(buffer)
