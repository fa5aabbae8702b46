"""Turns values into JSON and back, and proves on the way that nothing was lost."""

import functools
from typing import Any, Generic, TypeVar

import msgspec

from perdure.bounds import MAX_NESTING, MAX_VALUE_BYTES
from perdure.errors import InvalidValue
from perdure.values import exactness, models
from perdure.values.bounded import TooLarge, Writer

T = TypeVar("T")

_encode = Writer(models.encode).write
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'[]{}"'))


class Codec(Generic[T]):
    """Stores values of one declared type. `what` names the value in errors."""

    def __init__(self, type_: Any) -> None:
        self.type = type_
        self._encode: Any = Writer(models.encode).write
        try:
            self._decode: Any = msgspec.json.Decoder(type_, dec_hook=models.decode).decode
        except TypeError as error:
            if not (adapter := models.adapter(type_)):
                raise TypeError(f"Values of type {type_!r} cannot be stored: {error}") from None
            self._encode = lambda value: adapter.dump_json(models.measured(value), **models.DUMP)
            self._decode = adapter.validate_json

    def exact(self, value: object, what: str) -> tuple[bytes, T]:
        """The value as JSON, and as it will come back from that."""
        data = _encoded(self._encode, value, what)
        try:
            back: T = self._decode(data)
        except (ValueError, TypeError) as error:
            raise InvalidValue(exactness.flaw(value, what) or _misfit(error, what)) from None
        if back != value and (loss := exactness.loss(value, back, what)):
            raise InvalidValue(loss)
        return data, back

    def parse(self, value: object, what: str) -> tuple[bytes, T]:
        """The same from plain data, such as a person or a model wrote: strings may stand for dates."""
        data = plain(value, what)
        parsed = self.decode(data, what)
        if unknown := exactness.unknown_field(msgspec.json.decode(data), parsed, what):
            raise InvalidValue(unknown)
        return self.exact(parsed, what)

    def decode(self, data: bytes | msgspec.Raw, what: str) -> T:
        try:
            value: T = self._decode(bytes(data))
        except (ValueError, TypeError) as error:
            raise InvalidValue(_misfit(error, what)) from None
        return value


def codec_for(type_: Any) -> Codec[Any]:
    try:
        hash(type_)
    except TypeError:
        return Codec(type_)
    return _cached(type_)


_cached = functools.lru_cache(maxsize=1024)(Codec[Any])


def plain(value: object, what: str) -> bytes:
    """The value as JSON, for a reader who will declare its type."""
    data = _encoded(_encode, value, what)
    if flaw := exactness.flaw(value, what):
        raise InvalidValue(flaw)
    return data


def _encoded(encode: Any, value: object, what: str) -> bytes:
    try:
        data: bytes = encode(value)
    except RecursionError:
        raise InvalidValue(f"{what} contains itself, or nests over {MAX_NESTING} levels deep.") from None
    except TooLarge:
        raise InvalidValue(
            f"{what} takes too many bytes as JSON; the limit is {MAX_VALUE_BYTES:,}. Keep it as an artifact."
        ) from None
    except MemoryError:
        raise InvalidValue(f"{what} is too large for the memory that is left. Store less of it.") from None
    except (TypeError, ValueError, OverflowError, AttributeError, msgspec.EncodeError) as error:
        raise InvalidValue(exactness.flaw(value, what) or f"{what} cannot be stored: {error}") from None
    if len(data) > 2 * MAX_NESTING and _too_deep(data):
        raise InvalidValue(f"{what} nests over {MAX_NESTING} levels deep. Flatten it.")
    return data


def _too_deep(data: bytes) -> bool:
    if data.find(b'\\"') >= 0:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    skeleton = data.translate(_BRACKETS, _ALL_BUT_BRACKETS_AND_QUOTES).replace(b'""', b"")
    brackets, depth = b"".join(skeleton.split(b'"')[::2]), 0
    while len(brackets) > 2 * (MAX_NESTING - depth):
        if depth == MAX_NESTING:
            return True
        brackets, depth = brackets.replace(b"[]", b""), depth + 1
    return False


def _misfit(error: Exception, what: str) -> str:
    problem, _, path = str(error).partition(" - at `$")
    return f"{what}{path.rstrip('`')} does not fit its type: {problem}"
