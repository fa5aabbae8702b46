"""A function's arguments as the state of a run: a dict by name, stored as a record of its parameters."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import msgspec

from perdure.agents.signature import Arguments, Signature
from perdure.errors import InvalidValue
from perdure.values.annotations import Constant, record_type
from perdure.values.codec import Codec, codec_for
from perdure.values.digest import without_defaults


class ArgumentsCodec:
    """Stands in for the state's `Codec`. The types are read at first use, so they may be defined later."""

    type = object
    """A state of any type gets as far as `exact`, which says how to give arguments."""

    def __init__(self, signature: Signature, name: str) -> None:
        self._signature, self._name = signature, name

    @functools.cached_property
    def _record(self) -> Codec[Any]:
        return codec_for(record_type(self._name, self._signature.fields))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._record, name)

    def exact(self, value: object, what: str) -> tuple[bytes, Arguments]:
        if not isinstance(value, Mapping):
            raise InvalidValue(
                f"The state of workflow {self._name!r} is a dict of its arguments by name"
                f" ({', '.join(self._signature.names) or 'it has none'}), not {value!r:.80}."
                " Its .bind(...).state is such a dict."
            )
        try:
            record = self._record.type(**value)
        except TypeError as error:
            raise InvalidValue(f"{what} does not fit the parameters of {self._name}: {error}.") from None
        data, back = self._record.exact(record, what)
        return data, msgspec.structs.asdict(back)

    def parse(self, value: Mapping[str, Any], what: str) -> tuple[bytes, Arguments]:
        """The arguments may be of their declared types, as from `bind`, or plain data."""
        with contextlib.suppress(InvalidValue):
            return self.exact(value, what)
        data, back = self._record.parse(value, what)
        return data, msgspec.structs.asdict(back)

    def accept(self, stored: bytes, what: str) -> tuple[bytes, Arguments]:
        data, back = self._record.accept(stored, what)
        return data, msgspec.structs.asdict(back)

    def decode(self, stored: bytes | msgspec.Raw, what: str) -> Arguments:
        return msgspec.structs.asdict(self._record.decode(stored, what))

    def unvalidated(self, value: object, back: Arguments) -> object:
        """What a start is known by. It leaves out defaults, so that a parameter can be added."""
        fields = self._signature.fields
        return without_defaults(
            back, {f.name: f.default() for f in fields if isinstance(f.default, Constant)}
        )


class ResultCodec:
    """Stands in for the `Codec` of the function's result, which is also read at first use."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature

    def __getattr__(self, name: str) -> Any:
        return getattr(self._signature.result, name)
