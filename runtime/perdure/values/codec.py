"""The one path that values take: into JSON and back, with proof on the way that nothing was lost.

- A value whose type is known here goes through that type's `Codec`: `exact` for a value of the type,
  and `parse` for plain data that stands for one.
- A value whose reader will declare its type, such as a signal, goes through `portable`, and the
  reader's `Codec` decodes it.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Generic, TypeVar

import msgspec

from perdure.bounds import MAX_NESTING, MAX_VALUE_BYTES
from perdure.errors import InvalidValue
from perdure.values import annotations, encoding, exactness, forms, nesting, notes, noting, written
from perdure.values.annotations import Field
from perdure.values.bounded import TooLarge, Writer
from perdure.values.compiler import Compiler, has_bounds
from perdure.values.notes import NONE, Note
from perdure.values.schema import Definitions, Schema

T = TypeVar("T")


class Codec(Generic[T]):
    """Stores values of one declared type. `what` names the value in errors."""

    def __init__(
        self, type_: Any, default: Callable[[], Any] | None = None, *, validating: bool = True
    ) -> None:
        self.type = type_
        compiler = Compiler(validating=validating)
        try:
            self.form = compiler.field(Field("", type_, default))
        except (TypeError, RecursionError) as error:
            raise TypeError(f"Values of type {type_!r} cannot be stored: {error}") from None
        self.noted = noting.may_need_notes(type_)
        """Whether its values can hold more than their JSON says."""
        self._validates, self._members = validating and compiler.validates, compiler.members
        self._write = write = Writer(encoding.hook).write
        self._native: Callable[[bytes], T] | None = (
            self.form.decode if isinstance(self.form, forms.Native) else None
        )
        self._shallow = self._native is not None and nesting.is_shallow(type_)
        if not isinstance(self.form, forms.Native):
            self._write = lambda value: write(self.form.dump(value))

    def exact(self, value: object, what: str) -> tuple[bytes, T]:
        """The value as it is stored, and as it will come back from that."""
        data = _encoded(self._write, value, what, check_depth=not self._shallow)
        # Of the types that msgspec reads whole, only a time can need a note, and only once zones are in use.
        if self._native and not (self.noted and "zoneinfo" in sys.modules):
            try:
                if (back := self._native(data)) == value:
                    return notes.attach(data, NONE), back
            except (ValueError, TypeError, RecursionError):
                pass
        if self._shallow:  # The value may not be of its type.
            _require_depth(data, what)
        try:
            return self._proven(value, data, noting.take(value, self._members) if self.noted else NONE, what)
        except InvalidValue:
            if not self.noted:
                raise
            with contextlib.suppress(InvalidValue):  # Notes on every record cost more, and are seldom needed.
                return self._proven(value, data, noting.take(value), what)
            if self.lenient is self or (changed := self._validated(value, what)) is None:
                raise
            return changed

    def parse(self, value: object, what: str) -> tuple[bytes, T]:
        """The same from plain data, such as a person or a model wrote: strings may stand for dates."""
        return self.accept(portable(value, what), what)

    def accept(self, stored: bytes, what: str) -> tuple[bytes, T]:
        """The same from what `portable` made. A key that the type has no field for is refused."""
        data, parsed = self._read(stored, what)
        stored, back = self.exact(parsed, what)
        if unknown := written.unknown_field(msgspec.json.decode(data), parsed, notes.read(stored), what):
            raise InvalidValue(unknown)
        return stored, back

    def decode(self, stored: bytes | msgspec.Raw, what: str) -> T:
        if self._native and not self._mends and not (stored := bytes(stored)).startswith(notes.START):
            try:
                return self._native(stored)
            except (ValueError, TypeError):
                pass  # The long way says what is wrong.
        return self._read(bytes(stored), what)[1]

    def unvalidated(self, value: object, back: T) -> T:
        """`value` as it would come back if the validators in its annotation changed nothing."""
        if self._validates:
            with contextlib.suppress(InvalidValue):
                return self.lenient.exact(value, "")[1]
        return back

    def schema(self) -> Schema:
        """The type's JSON Schema, with its root inline and every definition under `$defs`."""
        definitions = Definitions()
        return definitions.around(definitions.inline(self.form.schema(definitions)))

    @functools.cached_property
    def unstorable(self) -> str | None:
        """The name of a class that has no JSON form, if the type has no value without it but an empty one."""
        annotation = annotations.resolved(self.type)
        is_collection = annotations.class_of(annotation) in forms.COLLECTIONS
        if is_collection and (parts := annotations.arguments(annotation)) and codec_for(parts[-1]).unstorable:
            return codec_for(parts[-1]).unstorable
        return forms.name_of(cls) if (cls := self.form.unstorable()) else None

    def _proven(self, value: object, data: bytes, note: Note, what: str) -> tuple[bytes, T]:
        try:
            back = self._load(data, note, what)
        except InvalidValue as misfit:
            raise InvalidValue(exactness.flaw(value, what) or str(misfit)) from None
        if back != value and (loss := exactness.loss(value, back, what)):
            raise InvalidValue(loss)
        return notes.attach(data, note), back

    def _validated(self, value: object, what: str) -> tuple[bytes, T] | None:
        """What validators make of a value that has the right type. They must then leave that as it is."""
        try:
            data, note = notes.detach(self.lenient.exact(value, what)[0])
            changed = self._load(data, note, what)
        except InvalidValue:
            return None
        return self._proven(changed, _encoded(self._write, changed, what), noting.take(changed), what)

    @functools.cached_property
    def lenient(self) -> "Codec[T]":
        """The codec that passes over bounds and validators outside models, as the first release did."""
        with contextlib.suppress(TypeError):
            return Codec(self.type, validating=False) if self._validates else self
        return self

    def _read(self, stored: bytes, what: str) -> tuple[bytes, T]:
        """The JSON as it was read in the end, and the value."""
        try:
            data, note = notes.detach(stored)
        except ValueError as error:
            raise InvalidValue(f"{what} is damaged: {error}") from None
        value = self._load(data, note, what)
        # A record that is found under another name may hold more such names, so go round again.
        while (
            self._mends
            and (mended := written.mend(given := encoding.read_keeping_digits(data), value)) != given
        ):
            value = self._load(data := encoding.write(mended), note, what)
        return data, value

    @functools.cached_property
    def _mends(self) -> bool:
        inside = list(annotations.within(self.type))
        rounds = not isinstance(self.form, forms.Native) and any(each is Decimal for each in inside)
        return rounds or any(map(written.may_need_mending, inside))

    def _load(self, data: bytes, note: Note, what: str) -> T:
        try:
            value: T = noting.apply(self.form.load(data, note), note)
        except (ValueError, TypeError) as error:
            misfit = forms.Misfit.of(error)
            raise InvalidValue(f"{what}{misfit.path} does not fit its type: {misfit.problem}") from None
        return value


def codec_for(type_: Any, default: Callable[[], Any] | None = None) -> Codec[Any]:
    """A `default` is let through even if it breaks the type's bounds."""
    if default and has_bounds(type_):
        return Codec(type_, default)
    try:
        hash(type_)
    except TypeError:
        return Codec(type_)
    return _cached(type_)


_cached = functools.lru_cache(maxsize=1024)(Codec[Any])


def portable(value: object, what: str) -> bytes:
    """The value as it is stored for a reader who will declare its type."""
    return notes.attach(plain(value, what), noting.take(value))


def plain(value: object, what: str) -> bytes:
    """The value as bare JSON, to show or to keep as plain data."""
    data = _encoded(encoding.write, value, what)
    if flaw := exactness.flaw(value, what):
        raise InvalidValue(flaw)
    return data


def _encoded(encode: Any, value: object, what: str, *, check_depth: bool = True) -> bytes:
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
    if check_depth:
        _require_depth(data, what)
    return data


def _require_depth(data: bytes, what: str) -> None:
    if len(data) > 2 * MAX_NESTING and nesting.too_deep(data):
        raise InvalidValue(f"{what} nests over {MAX_NESTING} levels deep. Flatten it.")
